"""One module for each command. It parses the arguments, calls `control`, and picks a view."""
