"""Time in which a session could not run, and how much of it is credited to a limit."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

PAUSE_SECONDS_MIN = 0.25
PAUSES_MAX = 256

Span = tuple[float, float]
_T = TypeVar("_T")


class Freezes:
    """The keeper reads its clock many times a second, so in a long gap the process stood still."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last = clock()
        self.spans: deque[Span] = deque()
        self.last_end = 0.0

    def read_clock(self) -> float:
        now = self._clock()
        if now - self._last >= PAUSE_SECONDS_MIN:
            remember(self.spans, (self._last, now), lambda span: span[1] - span[0])
            self.last_end = now
        self._last = now
        return now

    def spans_after(self, since: float) -> list[Span]:
        return [span for span in self.spans if span[1] > since]


def remember(pauses: deque[_T], pause: _T, length: Callable[[_T], float]) -> None:
    """Past the bound the shortest pause goes, so that a flood of them cannot erase a long one."""
    pauses.append(pause)
    if len(pauses) > PAUSES_MAX:
        older = list(pauses)[: PAUSES_MAX // 2]
        pauses.remove(min(older, key=length))


def merged(spans: Iterable[Span]) -> list[Span]:
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result


def credited_deadline(since: float, limit: float, pauses: Iterable[Span]) -> float:
    """One pause longer than the limit is credited whole. The others at most double it."""
    deadline, total, longest = since + limit, 0.0, 0.0
    for start, end in pauses:
        if start >= deadline:
            break
        if end > since:
            length = end - max(start, since)
            total, longest = total + length, max(longest, length)
            whole = longest if longest > limit else 0.0
            deadline = since + limit + whole + min(total - whole, limit)
    return deadline
