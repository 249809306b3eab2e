"""The records and the rules: what is a hang, and what follows from one. Nothing here does I/O."""
