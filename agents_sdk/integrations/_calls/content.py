"""Measures what a model has said, in any library's shapes. Whitespace and ids are not content."""

from collections.abc import Mapping
from itertools import filterfalse, islice
from typing import Any, NamedTuple

from agents_sdk._util.static import attributes_of

_DEPTH_MAX = 16
_VALUES_MAX = 50_000
_BLOB_CHARACTERS = 1_000

# Providers invent new keys for content, so in JSON all but these count.
_LABELS = {
    "call_id", "caller", "channel", "finish_reason", "format", "id", "index", "item_id", "model",
    "name", "object", "obfuscation", "phase", "role", "status", "stop_reason", "tool_call_id",
    "tool_use_id", "type",
}  # fmt: skip
# The libraries' own objects hold much else, so there only these count.
_ATTRIBUTES = {
    "additional_kwargs", "args", "args_delta", "arguments", "choices", "content", "content_delta",
    "delta", "function", "generations", "input", "message", "output", "part", "parts", "text",
    "thinking", "tool_call_chunks", "tool_calls",
}  # fmt: skip
_ALTERNATIVES = "candidates", "choices"


class Part(NamedTuple):
    """Which of a reply's texts a piece belongs to."""

    path: tuple[object, ...]
    """The keys that lead to it, with the number of its choice."""
    indexes: tuple[object, ...]
    """The numbers of its block or tool call."""


def field(thing: Any, *path: str) -> Any:
    """Reads JSON and a library's objects alike. What is missing is None."""
    for name in path:
        thing = thing.get(name) if isinstance(thing, Mapping) else getattr(thing, name, None)
    return thing


def items(thing: Any, *path: str) -> list[Any]:
    """Never iterates anything but a list, since that could use up the host's generator."""
    found = field(thing, *path)
    return list(found) if isinstance(found, list | tuple) else []


def held(thing: Any, name: str) -> Any:
    """As `field`, for what the host may have made. It runs none of that thing's code."""
    return dict.get(thing if issubclass(type(thing), dict) else attributes_of(thing), name)


def held_items(thing: Any, name: str) -> list[Any]:
    return _members(held(thing, name)) or []


def characters(thing: object) -> int:
    """It runs none of the thing's code, since a prompt is the host's."""
    total, unread = 0, [(thing, 0)]
    for _ in range(_VALUES_MAX):
        if not unread:
            break
        value, depth = unread.pop()
        if issubclass(type(value), str):
            total += length(value)
        elif value is not None and depth <= _DEPTH_MAX:
            unread += [(each, depth + 1) for _, each in _inside(value)[0]]
    return total


def texts(delta: object) -> list[tuple[Part, str]]:
    """Each piece of text in a delta, whitespace too, in order. It runs none of the delta's code."""
    found: list[tuple[Part, str]] = []
    unread: list[tuple[Any, tuple[object, ...], tuple[object, ...], int]] = [(delta, (), (), 0)]
    for _ in range(_VALUES_MAX):
        if not unread:
            break
        value, path, indexes, depth = unread.pop()
        if issubclass(type(value), str):
            if text := str.__str__(value):
                found.append((Part(path, indexes), text))
        elif depth <= _DEPTH_MAX:
            members, index = _inside(value)
            if type(index) is int or type(index) is str:
                if path and path[-1] in _ALTERNATIVES:
                    path += (index,)
                else:
                    indexes += (index,)
            for key, each in reversed(members):
                if each is not None:
                    below = (*path, key) if type(key) is str else path
                    unread.append((each, below, indexes, depth + 1))
    return found


def delta_of(event: dict[str, Any]) -> dict[str, Any]:
    """An event's `delta`, with what the event says of the part that it belongs to."""
    index = event.get("output_index", event.get("index"))
    key = "audio" if str(event.get("type")).endswith("audio.delta") else "delta"
    return {"index": index, key: event.get("delta")}


def length(text: Any) -> int:
    """An encoded image or file counts as one, since its length says nothing of its tokens."""
    if str.isspace(text):
        return 0
    size = str.__len__(text)
    is_blob = size > _BLOB_CHARACTERS and str.isascii(text)
    return 1 if is_blob and str.find(text, " ", 0, _BLOB_CHARACTERS) < 0 else size


def total_length(pieces: list[str]) -> int:
    """The sum of each one's `length`, at the speed of C."""
    size = len("".join(filterfalse(str.isspace, pieces)))
    may_hold_blob = size > _BLOB_CHARACTERS and max(map(len, pieces)) > _BLOB_CHARACTERS
    return sum(map(length, pieces)) if may_hold_blob else size


def _inside(thing: Any) -> tuple[list[tuple[object, Any]], object]:
    """What may be content, each with its key, and the thing's `index`."""
    kind = type(thing)
    if issubclass(kind, dict):
        pairs = islice(dict.items(thing), _VALUES_MAX)
        kept = [pair for pair in pairs if type(pair[0]) is not str or pair[0] not in _LABELS]
        return kept, dict.get(thing, "index")
    if (members := _members(thing)) is not None:
        return [(None, each) for each in members], None
    if issubclass(kind, int | float | bytes):
        return [], None
    attributes = attributes_of(thing)
    names = _ATTRIBUTES & attributes.keys()
    # LangChain parses each fragment of an argument as if it were whole, and keeps both.
    if _members(attributes.get("tool_call_chunks")):
        names.discard("tool_calls")
    return [(name, attributes[name]) for name in names], attributes.get("index")


def _members(thing: Any) -> list[Any] | None:
    base: Any
    for base in (list, tuple):
        if issubclass(type(thing), base):
            return list(islice(base.__iter__(thing), _VALUES_MAX))
    return None
