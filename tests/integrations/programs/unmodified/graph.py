"""Knows nothing of the watchdog."""

import asyncio
import sys

from langchain_core.tools import tool
from langgraph.graph import START, StateGraph


@tool
async def fetch(url: str) -> str:
    """Hangs, or finds the same again and again."""
    await asyncio.sleep(float(sys.argv[1]))  # It hangs here.
    return "same"


async def research(state):
    while True:
        await fetch.ainvoke("page")


graph = StateGraph(dict).add_node(research).add_edge(START, "research").compile()
try:
    asyncio.run(graph.ainvoke({}))
finally:
    print("cleaned up")
