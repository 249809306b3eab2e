"""`session-watchdog run`: watches any program from outside, as one session."""
