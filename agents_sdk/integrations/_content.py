"""Measures what a model has said, in any library's shapes. Whitespace and ids are not content."""

from collections.abc import Mapping
from typing import Any

_DEPTH_MAX = 16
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
    """Reads JSON and objects alike. What is missing is None."""
    for name in path:
        thing = thing.get(name) if isinstance(thing, Mapping) else getattr(thing, name, None)
    return thing


def items(thing: Any, *path: str) -> list[Any]:
    """Never iterates anything but a list, since that could use up the host's generator."""
    found = field(thing, *path)
    return list(found) if isinstance(found, list | tuple) else []


def characters(thing: object, depth: int = 0) -> int:
    """An encoded image or file counts as one, since its length says nothing of its tokens."""
    if isinstance(thing, str):
        if (
            len(thing) > _BLOB_CHARACTERS
            and thing.isascii()
            and " " not in thing[:_BLOB_CHARACTERS]
        ):
            return int(not thing.isspace())
        return 0 if thing.isspace() else len(thing)
    if thing is None or depth > _DEPTH_MAX:
        return 0
    if isinstance(thing, dict):
        parts = [each for key, each in thing.items() if each and key not in _LABELS]
    elif isinstance(thing, list | tuple):
        parts = list(thing)
    else:
        attributes = getattr(thing, "__dict__", {})
        parts = [attributes[name] for name in _ATTRIBUTES & attributes.keys()]
    return sum(characters(each, depth + 1) for each in parts)
