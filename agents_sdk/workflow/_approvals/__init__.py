"""Asking a person, and waiting for the answer."""
