"""The commands. Each parses its arguments, calls `control`, and prints JSON or a view.

Several import their view late: loading rich takes longer than the query, and JSON does not need it.
"""
