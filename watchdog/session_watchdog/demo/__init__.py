"""The `demo` command's parts: agents that hang, the processes they run in, and their checks."""
