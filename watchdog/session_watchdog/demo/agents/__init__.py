"""Ordinary agent scripts. Each runs as a process of its own, and all but one have a bug."""
