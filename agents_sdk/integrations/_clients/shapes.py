"""Reads a delta without parsing it, where its event differs from the last only in the text.

The client parses each event anyway, and a second parse would add much to the reader's time.
"""

import json
import re
from functools import lru_cache

SHAPE_BYTES_MAX = 2_048

_CHARACTERS = rb'[^"\\]*+(?:\\.[^"\\]*+)*'
_EVENT = rb"(?:event:.*+\n)?data: ?%s\r?\n\r?\n"
# Anthropic hides each delta's length behind a varying number of spaces.
_PADDED_END = rb" *+\} *+"
_MEMBER = re.compile(rb'"(\w+)"\s*:\s*("%s"|\d+)' % _CHARACTERS)
# These change between events or between replies, and mean nothing to a delta.
_VARYING = b"created", b"id", b"item_id", b"obfuscation", b"sequence_number"
_compiled = lru_cache(maxsize=64)(re.compile)


def shape_of(data: bytes, key: object, text: str) -> re.Pattern[bytes] | None:
    """`data` is an event's, whose only content is `text`, under `key`.

    The pattern matches a whole server-sent event that is like it, and captures its text.
    """
    if len(data) > SHAPE_BYTES_MAX:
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
    if places != 1:
        return None
    return _compiled(_EVENT % (pattern + re.escape(data[at:-1].rstrip()) + _PADDED_END))


def all_alike(shape: re.Pattern[bytes], chunk: bytes, at: int) -> tuple[list[bytes], int]:
    """The texts of the events in a row from `at` that have the shape, and where they end."""
    match, escaped = shape.match, []
    while found := match(chunk, at):
        escaped.append(found[1])
        at = found.end()
    return escaped, at


def decoded(escaped: list[bytes]) -> list[str]:
    """What is malformed is no content, as in an event that cannot be parsed."""
    try:
        texts: list[str] = json.loads(b'["%s"]' % b'","'.join(escaped))
    except ValueError:
        return [decoded([each])[0] for each in escaped] if len(escaped) > 1 else [""]
    return texts
