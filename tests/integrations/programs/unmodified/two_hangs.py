"""Knows nothing of the watchdog."""

import time

from langchain_core.tools import tool


@tool
def nap() -> str:
    """Hangs."""
    time.sleep(600)
    return "woke"


for id in "ab":
    print(nap.invoke({"type": "tool_call", "id": id, "name": "nap", "args": {}}).content)
