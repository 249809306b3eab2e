"""Reads what the process is doing (frames, tasks, threads, children) without changing it."""
