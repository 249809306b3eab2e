"""Sizes the pieces of a snapshot, so that no piece keeps a slow link busy for long."""

import math

PIECE_BYTES_MIN = 1 << 10
PIECE_BYTES_FIRST = 8 << 10
PIECE_BYTES_MAX = 256 << 10
_ROUND_TRIP_SECONDS_MAX = 0.4


class Pace:
    """A piece should take about `seconds` longer than the link's round trip."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._quickest = math.inf
        self.bytes = PIECE_BYTES_FIRST

    def took(self, size: int, seconds: float) -> None:
        self._quickest = min(self._quickest, seconds, _ROUND_TRIP_SECONDS_MAX)
        delay = seconds - self._quickest
        if delay > self._seconds:
            self.bytes = max(self.bytes // 2, PIECE_BYTES_MIN)
        elif delay < self._seconds / 3 and 2 * size > self.bytes:
            self.bytes = min(self.bytes * 2, PIECE_BYTES_MAX)

    def failed(self) -> None:
        self.bytes = max(min(self.bytes // 2, PIECE_BYTES_FIRST), PIECE_BYTES_MIN)

    def rest(self) -> None:
        """The link may be slower by the time it is next used."""
        self.bytes = min(self.bytes, PIECE_BYTES_FIRST)
