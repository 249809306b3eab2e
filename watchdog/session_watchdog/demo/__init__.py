"""The `demo` command's parts: staged agents, the processes they run in, and their checks."""
