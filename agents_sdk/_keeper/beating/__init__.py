"""Talks to Redis: what it has yet to hear, and the threads that wait on it."""
