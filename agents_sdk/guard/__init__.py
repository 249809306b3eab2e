"""Guarded calls."""
