"""Makes steps of the calls in agent frameworks and model clients. See `Watchdog.instrument`."""
