"""Prepares text for display: escapes what could act on a terminal, cuts, and pluralises."""

import re

from agents_sdk.wire import cut as cut

_UNSAFE = re.compile(
    # Control characters start escape sequences, and bidirectional ones reorder the rest of a line.
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff"
    # These hide text from someone who approves it. Joiners stay, since scripts and emoji need them.
    "\xad\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u3164\ufeff\uffa0\ufff0-\ufff8"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def printable(text: object) -> str:
    """On one line, with each unsafe character written as its escape."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def count(number: object, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{'' if number == 1 else plural}"
