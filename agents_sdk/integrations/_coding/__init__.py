"""Reads the JSON lines of coding agents. Each format is a `Reader` that drives an `Agent`."""
