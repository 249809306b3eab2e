"""Gives the aborted tool calls in a LangGraph checkpoint their results.

The state is stored as if the tools' node had ended, so any process can go on from it: with a new
message, or with `invoke(None, config)`, which then calls the model and not the tool again.
"""

import re
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._model.attempts import stop_of
from agents_sdk._model.run import Run, Scope
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.histories import UNKNOWN_OUTCOME, HistoryWatch, Steps
from agents_sdk.integrations._calls.watches import AfterWatch, Watch

_CHECKPOINTER = "__pregel_checkpointer"
_OF_ONE_STEP = "__pregel_", "checkpoint_id", "checkpoint_map"

# A node that runs several tools stores their results only when all have returned.
_unstored: WeakKeyDictionary[Run, dict[Scope, list[Any]]] = WeakKeyDictionary()


def node_began(node: Scope) -> None:
    _unstored.setdefault(node.run, {})[node] = []


def node_ended(node: Scope) -> None:
    if stop_of(node) is None:
        _unstored.get(node.run, {}).pop(node, None)


def tool_result(place: Place, /, *_: Any, **__: Any) -> Watch | None:
    results = _unstored.get(place.scope.run, {}).get(place.scope)
    return None if results is None else AfterWatch(place, results.append)


def graph_run(
    is_async: bool, place: Place, graph: Any, /, input: Any, config: Any = None, **_: Any
) -> Watch | None:
    # A subgraph gets its parent's checkpointer from the context.
    ensure_config = sys.modules["langgraph.pregel.main"].ensure_config
    settings = ensure_config(graph.config, config)["configurable"]
    is_stored = graph.checkpointer is not False and settings.get(_CHECKPOINTER, graph.checkpointer)
    if not is_stored or not hasattr(graph, "builder"):
        return None
    kept = {
        k: v for k, v in settings.items() if k == _CHECKPOINTER or not k.startswith(_OF_ONE_STEP)
    }
    if graph.checkpointer is True:
        # Its history is kept without the tasks' ids, which old versions of `update_state` forget.
        kept["checkpoint_ns"] = re.sub(r":[^|]*", "", kept.get("checkpoint_ns", ""))
    return _GraphRun(place, graph, {"configurable": kept}, is_async)


class _GraphRun(HistoryWatch):
    def __init__(self, place: Place, graph: Any, config: object, is_async: bool) -> None:
        super().__init__(place)
        self._graph = graph
        self._get = partial(graph.aget_state if is_async else graph.get_state, config)
        self._update = partial(graph.aupdate_state if is_async else graph.update_state, config)
        self.mend_even_if_stuck(is_async)

    def mend(self) -> Steps:
        state = yield self._get
        waiting = [each.name for each in state.tasks if each.name in state.next]
        node, results = self._tools_node(waiting), self._results(state.values)
        if node is None or not results or self._awaits_person(state):
            return
        # A node that stood between the model and its tools has nothing left to do.
        waiting = waiting if node in waiting else []
        if any(each.result is not None for each in state.tasks):
            # This keeps what the step's finished tasks wrote, which an update would drop.
            yield partial(self._update, None, "__end__")
            waiting += (yield self._get).next
        others = [each for each in dict.fromkeys(waiting) if each != node]
        update = results.get("__root__", results)
        command = sys.modules["langgraph.types"].Command
        yield partial(self._update, command(update=update, goto=others) if others else update, node)

    def _awaits_person(self, state: Any) -> bool:
        """Then no tool was cut short, and the question can still be answered."""
        stop = stop_of(self.place.scope)
        unfinished = [each for each in state.tasks if each.result is None]
        is_breakpoint = stop is not None and stop.step == "human input"
        return is_breakpoint or all(each.interrupts for each in unfinished)

    def _tools_node(self, waiting: list[str]) -> str | None:
        """The node that was to answer the calls. It may be the program's own."""
        kind = getattr(sys.modules.get("langgraph.prebuilt.tool_node"), "ToolNode", ())
        nodes = [name for name, each in self._graph.nodes.items() if isinstance(each.bound, kind)]
        due = [each for each in waiting if each in nodes]
        return (
            next(iter(due or (nodes if len(nodes) == 1 else []) or waiting), None)
            if waiting
            else None
        )

    def _results(self, values: Any) -> dict[str, list[Any]]:
        """What to write, for each list of messages in the state that ends in unanswered calls."""
        message = sys.modules["langchain_core.messages"].ToolMessage
        returned = {
            each.tool_call_id: each
            for results in list(_unstored.get(self.place.scope.run, {}).values())
            for each in results
            if isinstance(each, message)
        }
        update = {}
        for key, history in (values if isinstance(values, dict) else {"__root__": values}).items():
            results = [
                returned.get(call["id"])
                or message(
                    UNKNOWN_OUTCOME, tool_call_id=call["id"], name=call["name"], status="error"
                )
                for call in _unanswered(history)
            ]
            if results:
                has_reducer = type(self._graph.channels[key]).__name__ != "LastValue"
                update[key] = results if has_reducer else history + results
        return update


def _unanswered(history: object) -> Iterator[Any]:
    messages, answered = sys.modules["langchain_core.messages"], set()
    for each in reversed(history) if isinstance(history, list) else ():
        if isinstance(each, messages.AIMessage):
            yield from (call for call in each.tool_calls if call["id"] not in answered)
        if not isinstance(each, messages.ToolMessage):
            return
        answered.add(each.tool_call_id)
