"""Measures what a model has said, in any library's shapes. Whitespace and ids are not content."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from agents_sdk._util.static import attributes_of

_DEPTH_MAX = 16
_VALUES_MAX = 50_000
_BLOB_CHARACTERS = 1_000

# Providers invent new keys for content, so in JSON all but these count.
_LABELS = {
    "call_id", "caller", "finish_reason", "format", "id", "index", "item_id", "model", "name",
    "object", "obfuscation", "phase", "role", "status", "stop_reason", "tool_call_id",
    "tool_use_id", "type",
}  # fmt: skip
# The libraries' own objects hold much else, so there only these count.
_ATTRIBUTES = {
    "additional_kwargs", "args", "args_delta", "arguments", "choices", "content", "content_delta",
    "delta", "function", "generations", "input", "message", "output", "part", "parts", "text",
    "thinking", "tool_call_chunks", "tool_calls",
}  # fmt: skip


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
            total += _length(value)
        elif value is not None and depth <= _DEPTH_MAX:
            unread += [(each, depth + 1) for each in _parts(value)]
    return total


def _length(text: Any) -> int:
    """An encoded image or file counts as one, since its length says nothing of its tokens."""
    if str.isspace(text):
        return 0
    size = str.__len__(text)
    is_blob = size > _BLOB_CHARACTERS and str.isascii(text)
    return 1 if is_blob and str.find(text, " ", 0, _BLOB_CHARACTERS) < 0 else size


def _parts(thing: Any) -> list[Any]:
    kind = type(thing)
    if issubclass(kind, dict):
        pairs = islice(dict.items(thing), _VALUES_MAX)
        return [each for key, each in pairs if type(key) is not str or key not in _LABELS]
    if (members := _members(thing)) is not None:
        return members
    if issubclass(kind, int | float | bytes):
        return []
    attributes = attributes_of(thing)
    return [attributes[name] for name in _ATTRIBUTES & attributes.keys()]


def _members(thing: Any) -> list[Any] | None:
    base: Any
    for base in (list, tuple):
        if issubclass(type(thing), base):
            return list(islice(base.__iter__(thing), _VALUES_MAX))
    return None
