"""The record of which work belongs to which session. It does no I/O."""
