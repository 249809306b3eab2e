"""Private names and version-bound behaviour of CPython, its libraries and /proc."""
