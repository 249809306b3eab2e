"""Records the tool calls that only the model's client gets to hear of.

Those are a hand-written loop's, and under a framework those of a plain function or of a tool that
does not exist. A reply asks for calls, and a later request brings their results.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agents_sdk._model.run import Run
from agents_sdk._snapshot.notes import add_notes
from agents_sdk.integrations._calls.answers import with_nudge, with_text
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import held, held_items
from agents_sdk.integrations._calls.watches import record, tools_heard_of

TOOL_CALLS_MAX = 1_000
_NOTE = "tools_requested"


class _Asked(NamedTuple):
    tool: str
    arguments: object
    recorded_before: int


_asked: WeakKeyDictionary[Run, dict[object, _Asked]] = WeakKeyDictionary()


def remember_calls(run: Run, calls: dict[object, tuple[str, object]], is_by_hand: bool) -> None:
    if not calls:
        return
    asked = _asked.setdefault(run, {})
    if len(asked) >= TOOL_CALLS_MAX:
        asked.clear()
    for id, (tool, arguments) in calls.items():
        asked[id] = _Asked(tool, arguments, tools_heard_of(run))
    if is_by_hand:
        add_notes(run.diagnostics.notes_to_change(), {_NOTE: [tool for tool, _ in calls.values()]})


def record_results(place: Place, request: Any, is_by_hand: bool) -> Any:
    """Returns the request to send, which is another only if a result has been given a nudge."""
    run = place.scope.run
    if not (asked := _asked.get(run)):
        return request
    run.diagnostics.remove_note(_NOTE)
    recorded = tools_heard_of(run)
    messages = held_items(request, "messages") + held_items(request, "input")
    # A framework also answers the call that carries a turn's final output, which is no tool. Only
    # the next turn's message takes that result to the model.
    if not is_by_hand and not _ends_in_result(messages):
        asked.clear()
    # The last for each id, since some servers use the same ids in every turn.
    for id, result in dict(_results(messages)).items():
        # If anything was recorded meanwhile, the tools are seen to by someone else.
        if (call := asked.pop(id, None)) is None:
            continue
        if call.recorded_before == recorded:
            record(place, call.tool, call.arguments, result)
        request = with_nudge(run, call.tool, request, partial(_noted, id)) or request
    return request


def _noted(id: object, holder: Any, note: str) -> object:
    """A copy of the request, or of a part of it, with the note in the last result of that call."""
    if type(holder) is not dict:
        return None
    if id in (holder.get("tool_call_id"), holder.get("tool_use_id")):
        amended = with_text(holder.get("content"), note)
        return amended and holder | {"content": amended}
    if holder.get("call_id") == id and "output" in holder:
        amended = with_text(holder["output"], note, "input_text")
        return amended and holder | {"output": amended}
    for key in ("messages", "input", "content"):
        parts = holder[key] if type(holder.get(key)) is list else []
        for at in reversed(range(len(parts))):
            if amended := _noted(id, parts[at], note):
                return holder | {key: [*parts[:at], amended, *parts[at + 1 :]]}
    return None


def _ends_in_result(messages: list[Any]) -> bool:
    blocks = held_items(messages[-1], "content") if messages else []
    is_block = bool(blocks) and held(blocks[-1], "tool_use_id") is not None
    return is_block or (bool(messages) and held(messages[-1], "role") != "user")


def _results(messages: list[Any]) -> Iterator[tuple[object, object]]:
    for message in messages:
        if type(id := held(message, "tool_call_id")) is str:
            yield id, held(message, "content")
        elif (output := held(message, "output")) is not None:
            yield held(message, "call_id"), output
        for block in held_items(message, "content"):
            if type(id := held(block, "tool_use_id")) is str:
                yield id, held(block, "content")
