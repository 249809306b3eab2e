"""A token bucket whose callers wait their turn."""

import math
import reprlib
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from agents_sdk._util import checks
from agents_sdk.guard._settings import finite_count
from agents_sdk.guard._shared import Shared

_PER_SECOND_MIN = 1 / checks.LIMIT_SECONDS_MAX


@dataclass
class Turn:
    at: float
    wait: float
    is_given_up: bool = False


class Rate(Shared):
    """At most `per_second` attempts a second, after a `burst` that need not wait.

    Guards that call one service may share it.
    """

    def __init__(
        self, per_second: float, burst: int = 1, *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        if isinstance(per_second, bool) or not isinstance(per_second, float | int):
            raise TypeError(
                f"The rate {reprlib.repr(per_second)} is not a number. Give attempts a second."
            )
        if not _PER_SECOND_MIN <= per_second < math.inf:
            raise ValueError(
                f"The rate {per_second!r} cannot be kept. Give a positive number of attempts a"
                " second, such as 50 / 60 for 50 a minute."
            )
        checks.function("clock", clock)
        self._interval = 1 / per_second
        self._slack = (finite_count("burst", burst) - 1) * self._interval
        self._clock = clock
        self._full_at = -math.inf
        """When the bucket will be full again, with every turn that is booked taken."""
        self._booked: deque[Turn] = deque()
        super().__init__()

    def _book(self, wait_max: float) -> Turn:
        """The next turn. One that is `wait_max` or more away is not booked."""
        now = self._clock()
        with self._lock:
            full_at = max(self._full_at, now)
            # Rounded, or the last of a burst would wait for a float's last digit.
            wait = max(round(full_at - self._slack - now, 9), 0.0)
            turn = Turn(now + wait, wait)
            if wait < wait_max:
                self._full_at = full_at + self._interval
                while self._booked and self._booked[0].at <= now:
                    self._booked.popleft()
                if wait:
                    self._booked.append(turn)
            return turn

    def _give_up(self, turn: Turn) -> None:
        """Only the end of the queue can be freed: those behind a turn keep their times."""
        with self._lock:
            turn.is_given_up = True
            while self._booked and self._booked[-1].is_given_up:
                self._booked.pop()
                self._full_at -= self._interval
