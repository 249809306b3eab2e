"""Finds where the secrets stand in a text: by shape, by name, and by the process's own values.

It takes linear time. Each search of the whole text starts with a literal, which `re` finds
quickly. Each repeat is bounded, or is part of a match that is not read a second time.
"""

from collections.abc import Iterable

from agents_sdk._snapshot.secrets import escapes, named, shapes
from agents_sdk._snapshot.secrets.environment import Known
from agents_sdk._snapshot.secrets.text import Span, Text

ESCAPE_DEPTH_MAX = 3


def secret_spans(text: str, known: Known, depth: int = 0) -> list[Span]:
    """In order, and apart from each other."""
    prepared = Text.of(text)
    spans = [*shapes.spans(prepared), *named.spans(prepared), *known.spans(text)]
    if depth < ESCAPE_DEPTH_MAX and (lines := escapes.escaped_lines(text)):
        decoded = escapes.Decoded(text, lines)
        spans += decoded.in_original(secret_spans(decoded.text, known, depth + 1))
    return merged(spans)


def merged(spans: Iterable[Span]) -> list[Span]:
    found: list[Span] = []
    for start, end in sorted(spans):
        if not found or start > found[-1][1]:
            found.append((start, end))
        elif end > found[-1][1]:
            found[-1] = found[-1][0], end
    return found
