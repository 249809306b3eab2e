"""Thin wrappers that write down the owner of work as it starts, and let waits be ended."""
