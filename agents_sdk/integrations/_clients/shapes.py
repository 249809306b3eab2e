"""Reads a delta without parsing it, where its event differs from the last only in the text.

The client parses each event anyway, and a second parse would add a third to the reader's time.
"""

import json
import re
from functools import lru_cache

EVENT_BYTES_MAX = 2_048

_CHARACTERS = rb'[^"\\]*+(?:\\.[^"\\]*+)*+'
_MEMBER = re.compile(rb'"(\w+)"\s*:\s*("%s"|\d+)' % _CHARACTERS)
# These change between events or between replies, and mean nothing to a delta.
_VARYING = b"created", b"id", b"item_id", b"obfuscation", b"sequence_number"
_compiled = lru_cache(maxsize=64)(re.compile)


class Shape:
    """All the events that are like one which has been parsed."""

    def __init__(self, pattern: bytes) -> None:
        self.of_data = _compiled(pattern).fullmatch
        self.of_chunk = _compiled(rb"(?:event:.*+\n)?data: ?%s\n\n" % pattern).fullmatch
        """For a chunk that is one whole server-sent event, as nearly all are."""


def shape_of(data: bytes, key: object, text: str) -> Shape | None:
    """`data` is an event whose only content is `text`, under `key`."""
    if len(data) > EVENT_BYTES_MAX:
        return None
    pattern, at, places = b"", 0, 0
    for member in _MEMBER.finditer(data):
        name, value = member.groups()
        if name.decode() == key and json.loads(value) == text:
            places += 1
            hole = b'"(%s)"' % _CHARACTERS
        elif name in _VARYING:
            hole = rb"\d++" if value.isdigit() else b'"[^"]*+"'
        else:
            continue
        pattern += re.escape(data[at : member.start(2)]) + hole
        at = member.end()
    return Shape(pattern + re.escape(data[at:])) if places == 1 else None


def text_of(found: re.Match[bytes]) -> str:
    """What is malformed is no content, as in an event that cannot be parsed."""
    try:
        text = found[1].decode()
        return json.loads(f'"{text}"') if "\\" in text else text
    except ValueError:
        return ""
