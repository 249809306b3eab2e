"""From a run's record to its verdict. The daemon and an offline keeper both judge by this.

Nothing here does I/O or reads a clock.
"""
