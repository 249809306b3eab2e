"""Measures Session Watchdog beside etcd and Temporal. README.md here has the method."""
