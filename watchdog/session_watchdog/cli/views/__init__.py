"""Prints results for a person to read. Nothing here talks to Redis."""
