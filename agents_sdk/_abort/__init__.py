"""From a marked run to a freed agent. `ladder` drives it; each way to interrupt has a file."""
