"""The agent frameworks, and how each one's stored history is mended after an abort."""
