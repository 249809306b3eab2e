"""Records the tools of a hand-written loop, which only the model's client gets to hear of.

A reply asks for calls, and a later request brings their results.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agents_sdk._snapshot.notes import add_notes
from agents_sdk._state import Run
from agents_sdk.integrations._calls import Place
from agents_sdk.integrations._content import field, items
from agents_sdk.integrations._watches import record

TOOL_CALLS_MAX = 1_000
_NOTE = "tools_requested"


class _Asked(NamedTuple):
    tool: str
    arguments: object
    recorded_before: int


_asked: WeakKeyDictionary[Run, dict[object, _Asked]] = WeakKeyDictionary()


def remember_calls(run: Run, calls: dict[object, tuple[str, object]]) -> None:
    if not calls:
        return
    asked = _asked.setdefault(run, {})
    if len(asked) >= TOOL_CALLS_MAX:
        asked.clear()
    for id, (tool, arguments) in calls.items():
        asked[id] = _Asked(tool, arguments, _recorded(run))
    add_notes(run.notes, {_NOTE: [tool for tool, _ in calls.values()]})


def record_results(place: Place, request: Any) -> None:
    run = place.scope.run
    if not (asked := _asked.get(run)):
        return
    run.notes.pop(_NOTE, None)
    recorded = _recorded(run)
    # The last for each id, since some servers use the same ids in every turn.
    for id, result in dict(_results(request)).items():
        # If anything was recorded meanwhile, the tools are seen to by someone else.
        if (call := asked.pop(id, None)) and call.recorded_before == recorded:
            record(place, call.tool, call.arguments, result)


def _recorded(run: Run) -> int:
    return run.repeats.calls if run.repeats else 0


def _results(request: Any) -> Iterator[tuple[object, object]]:
    for message in items(request, "messages") + items(request, "input"):
        if id := field(message, "tool_call_id"):
            yield id, field(message, "content")
        elif (output := field(message, "output")) is not None:
            yield field(message, "call_id"), output
        for block in items(message, "content"):
            if field(block, "type") == "tool_result":
                yield field(block, "tool_use_id"), field(block, "content")
