"""Reads the runs, and works out each one's lease, waits and warnings."""
