"""Keeps users' text from acting on a terminal."""

import re

# Control characters start escape sequences, and the bidirectional ones reorder the rest of a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """On one line, with each unsafe character written as its escape."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))
