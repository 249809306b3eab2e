"""Stages whose results are stored, and the store that keeps them."""
