"""The events that the broker would not take, and when to try them again. It does no I/O."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable

_RETRY_SECONDS = 0.4
# Back off further from a broker that hangs up, since that interrupts all other events too.
HANG_UP_SECONDS_MIN, HANG_UP_SECONDS_MAX = 1.0, 300.0


class Refused:
    """Only their numbers are kept. The events themselves stay in the log."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.unstored: set[int] = set()
        """The numbers that were added or removed since Redis was last updated."""
        self.problem = "The broker has refused some events, which wait in Redis."
        self.hangs_up = False
        self.was_last = False
        """The broker has taken nothing since it last refused an event."""
        self._retry_at = -math.inf
        self._hang_up_seconds = HANG_UP_SECONDS_MIN
        self._tried = 0

    def __bool__(self) -> bool:
        return bool(self.numbers)

    def __contains__(self, seq: int) -> bool:
        index = bisect_left(self.numbers, seq)
        return self.numbers[index : index + 1] == [seq]

    def add(self, seq: int, problem: str, hangs_up: bool, now: float) -> None:
        is_again = seq in self
        if not is_again:
            insort(self.numbers, seq)
            self.unstored.add(seq)
        if seq == self.numbers[0]:
            self.problem = problem
        self.was_last, self.hangs_up = True, hangs_up
        if hangs_up:
            self._hang_up_seconds = min(self._hang_up_seconds * (1 + is_again), HANG_UP_SECONDS_MAX)
            self._retry_at = now + self._hang_up_seconds

    def remove(self, numbers: Iterable[int]) -> None:
        for seq in numbers:
            if seq in self:
                del self.numbers[bisect_left(self.numbers, seq)]
                self.unstored.add(seq)
        if not self.numbers:
            self._hang_up_seconds = HANG_UP_SECONDS_MIN

    def to_try(self, now: float, has_newer: bool) -> list[int]:
        """The oldest, and one of the others in turn, since each may have a cause of its own."""
        # If the broker was refusing everything, retry the oldest before any newer event, to keep
        # order.
        is_ahead = has_newer and self.was_last and not self.hangs_up
        if not self.numbers or not (is_ahead or now >= self._retry_at):
            return []
        self._retry_at = now + _RETRY_SECONDS
        later = max(bisect_right(self.numbers, self._tried), 1)
        other = self.numbers[later : later + 1] or self.numbers[1:2]
        self._tried = other[0] if other else 0
        return [self.numbers[0], *other]
