"""Small helpers that know nothing of sessions: durations, terminal text, logs, systemd."""
