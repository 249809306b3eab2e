"""Coding agents under `run`: their lines, their command lines, and their ends and resumptions."""
