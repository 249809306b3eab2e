"""Finds that a growing text has come to repeat itself exactly, in constant memory."""

import re
from typing import NamedTuple

PERIOD_MAX = 16_384
# A period is suspected once this much text has been seen twice.
_PROBE = 2_048
_BATCH = 512

_BASE64 = re.compile(r"[A-Za-z0-9+/=_\\\r\n-]+")
_BASE64_LINE = 60
_LITERALS = re.compile(r"\b(null|none|nan|true|false)\b", re.IGNORECASE)


class RepeatedOutput(NamedTuple):
    """What may be told of a model's loop: sizes in characters, and none of its text."""

    period: int
    characters: int
    at: float


def _length_allowed(unit: str) -> int:
    """Healthy output repeats words very little, data more, and an encoded file's padding most."""
    if _is_base64(unit):
        return 524_288
    if _is_words(unit):
        return max(4_096, 10 * len(unit))
    return max(16_384, min(4_096 * len(unit), 131_072), 32 * len(unit))


def _is_base64(unit: str) -> bool:
    has_long_lines = unit.count("\n") * _BASE64_LINE <= len(unit)
    return has_long_lines and bool(_BASE64.fullmatch(unit) and re.search("[A-Z/]", unit))


def _is_words(unit: str) -> bool:
    visible = "".join(unit.split())
    is_spaced = visible != unit or not unit.isascii()
    # Between two copies, since the unit may begin in the middle of a word.
    middle = _LITERALS.sub(lambda found: "0" * len(found[0]), unit * 3)[len(unit) : -len(unit)]
    return is_spaced and 2 * sum(map(str.isalpha, middle)) > len(visible)


class Tail:
    """The end of one text. It is searched in batches, so that a piece costs next to nothing."""

    def __init__(self) -> None:
        self.period = 0
        """Of the repetition that the text ends in, or 0."""
        self.length = 0
        """How many characters that repetition covers."""
        self._allowed = 0
        self._is_looping = False
        self._unread = ""
        # Newest first, since only a forward search is sure to take linear time.
        self._reversed = ""

    def add(self, piece: str) -> bool:
        """Returns whether the text has been periodic for too long, up to the end of `piece`."""
        self._unread = unread = self._unread + piece
        if len(unread) >= _BATCH or self._is_looping:
            self._unread = ""
            for at in range(0, len(unread), _PROBE):
                self._read(unread[at : at + _PROBE])
            self._is_looping = self.length > self._allowed
        return self._is_looping

    def _read(self, new: str) -> None:
        self._reversed = text = new[::-1] + self._reversed[: PERIOD_MAX + _PROBE - len(new)]
        if self.period and text.startswith(text[: len(new)], self.period):
            self.length += len(new)
        elif (period := text.find(text[:_PROBE], 1)) > 0:
            self.period, self.length = period, period + _PROBE
            self._allowed = _length_allowed(text[period - 1 :: -1])
        else:
            self.period = self.length = 0
