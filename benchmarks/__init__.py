"""Measures Session Watchdog beside etcd and Temporal. docs/performance.md has the method."""
