"""Cancels that only a client library can send."""
