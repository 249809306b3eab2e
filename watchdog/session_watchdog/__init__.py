"""The Session Watchdog daemon and its command line."""
