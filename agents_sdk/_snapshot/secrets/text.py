"""A text, with the copies of it that are quick to search."""

import string
from typing import NamedTuple

Span = tuple[int, int]

_IN_WORDS = (string.ascii_letters + string.digits + "_-").encode()
_ONLY_WORDS = bytes(byte if byte in _IN_WORDS else ord(" ") for byte in range(256))


class Text(NamedTuple):
    """A position is the same in all three."""

    whole: str
    words: str
    """With a space for each character but ASCII letters, digits, `_` and `-`."""
    lower: str
    """`words` in lower case."""

    @classmethod
    def of(cls, text: str) -> "Text":
        words = text.encode("ascii", "replace").translate(_ONLY_WORDS).decode()
        return cls(text, words, words.lower())
