"""The broker: its address, the relay that publishes the event log, and the subscriber."""
