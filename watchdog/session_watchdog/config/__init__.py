"""Checks what people write: single values, and the settings file."""
