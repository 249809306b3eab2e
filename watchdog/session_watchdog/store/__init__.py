"""Everything the daemon and the command line do in Redis."""
