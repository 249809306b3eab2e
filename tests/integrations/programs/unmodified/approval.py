"""Knows nothing of the watchdog. It asks a person, who takes a while, and then hangs."""

import threading
import time

is_ready = threading.Event()


def chatter():
    """While it imports, which is silence like any other."""
    while not is_ready.wait(0.2):
        print(".")


threading.Thread(target=chatter, daemon=True).start()

from langgraph.checkpoint.memory import InMemorySaver  # noqa: E402
from langgraph.graph import START, StateGraph  # noqa: E402
from langgraph.types import Command, interrupt  # noqa: E402

builder = StateGraph(dict).add_node("ask", lambda _: {"answer": interrupt("May I?")})
graph = builder.add_edge(START, "ask").compile(checkpointer=InMemorySaver())
config = {"configurable": {"thread_id": "only"}}
for _ in graph.stream({}, config):
    is_ready.set()
    time.sleep(4)
print(graph.invoke(Command(resume="yes"), config))
threading.Event().wait()  # It hangs here.
