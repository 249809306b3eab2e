"""Carries out the daemon's commands, and reports how each ended."""
