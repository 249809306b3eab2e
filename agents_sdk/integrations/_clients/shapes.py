"""Reads a delta without parsing it, where its event differs from the last only in the text.

The client parses each event anyway, and a second parse would add much to the reader's time.
"""

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from functools import lru_cache, reduce
from operator import getitem
from typing import Any

SHAPE_BYTES_MAX = 2_048

_WINDOW_BYTES = 1 << 17
# An empty branch, since `?` and `*` after a group each cost the matcher an allocation.
_CHARACTERS = rb'[^"\\]*+(?:|(?:\\.[^"\\]*+)+)'
_EVENT = rb"(?:event:.*+\n|)data: ?%s\r?\n\r?\n"
# Anthropic hides each delta's length behind a varying number of spaces.
_PADDED_END = rb" *+\} *+"
_MEMBER = re.compile(rb'"(\w+)"\s*:\s*("%s"|\d+)' % _CHARACTERS)
# These change between events or between replies, and mean nothing to a delta.
_VARYING = b"created", b"id", b"item_id", b"obfuscation", b"sequence_number"
# Half of a Chat Completions event says which reply it is of. Only that half's length is checked.
_HEADING = re.compile(
    rb'\{(?:\s*"(?:id|object|created|model|service_tier|system_fingerprint)"\s*:'
    rb'\s*(?:"[^"\\]*"|\d+|null)\s*,){3,}'
)


class Shape:
    """Of a server-sent event. The texts that it gives are still escaped."""

    def __init__(self, pattern: bytes) -> None:
        self.match = re.compile(pattern).fullmatch
        """Of one whole event. It captures the text."""
        self._split = re.compile(pattern + rb"|((?s:.+))").split

    def all_alike(self, chunk: bytes, at: int) -> tuple[list[bytes], int]:
        """The texts of events in a row from `at` that have the shape, and where they end."""
        window = chunk[at : at + _WINDOW_BYTES]
        # Three parts for each match: nothing, then an event's text or else all the rest.
        parts = self._split(window)
        escaped, end = parts[1::3], at + len(window)
        if escaped and escaped[-1] is None:
            return escaped[:-1], end - len(parts[-2])
        return escaped, end


_shape = lru_cache(maxsize=64)(Shape)


def shape_of(data: bytes, key: object, text: str) -> Shape | None:
    """`data` is an event's, whose only content is `text`, under `key`."""
    if len(data) > SHAPE_BYTES_MAX:
        return None
    at = heading.end() if (heading := _HEADING.match(data)) else 0
    pattern, places = b".{%d}" % at if at else b"", 0
    for member in _MEMBER.finditer(data, at):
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
    return _shape(_EVENT % (pattern + re.escape(data[at:-1].rstrip()) + _PADDED_END))


class ItemShape:
    """Of an event that its client gives as nested dictionaries.

    One value differs from item to item: the text, or JSON in bytes that has the shape `inner`.
    """

    def __init__(self, item: Any, path: tuple[object, ...], inner: Shape | None) -> None:
        self._template, self._path, self._inner = deepcopy(item), path, inner
        self._holder = reduce(getitem, path[:-1], self._template)

    def match(self, item: Any) -> Any:
        """As `Shape.match`."""
        try:
            value = self._holder[self._path[-1]] = reduce(getitem, self._path, item)
        except (LookupError, TypeError):
            return None
        if item != self._template:
            return None
        if self._inner is None:
            return (item, value) if type(value) is str else None
        return self._inner.match(b"data:%s\n\n" % value) if type(value) is bytes else None

    def decoded(self, texts: list[Any]) -> list[str]:
        return texts if self._inner is None else decoded(texts)


def item_shape_of(item: object, key: object, text: str) -> ItemShape | None:
    """As `shape_of`. The key matters only inside bytes."""
    found = []
    for path, value in _values(item, ()):
        inner = shape_of(value, key, text) if type(value) is bytes else None
        if inner is not None or (type(value) is str and value == text):
            found.append((path, inner))
    return ItemShape(item, *found[0]) if len(found) == 1 and type(item) is dict else None


def _values(thing: object, path: tuple[object, ...]) -> Iterator[tuple[tuple[object, ...], Any]]:
    if type(thing) is dict:
        for key, each in thing.items():
            yield from _values(each, (*path, key))
    else:
        yield path, thing


def joined(escaped: list[bytes]) -> bytes:
    """Several texts in the place of one. `decoded` takes them apart again."""
    return b'","'.join(escaped)


def decoded(escaped: list[bytes]) -> list[str]:
    """What is malformed is no content, as in an event that cannot be parsed."""
    try:
        texts: list[str] = json.loads(b'["%s"]' % joined(escaped))
    except ValueError:
        return [text for each in escaped for text in decoded([each])] if len(escaped) > 1 else []
    return texts
