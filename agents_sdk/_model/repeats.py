"""Finds a cycle of identical calls with identical results, in constant memory."""

import dataclasses
from collections import deque

CYCLE_MAX = 5
WARN_AT_TURN = 4


@dataclasses.dataclass(frozen=True)
class Repetition:
    turns: int
    tools: tuple[str, ...]
    at: float
    place: str | None


class Repeats:
    """`turns` is how often the latest cycle has gone round, and `tools` are its calls."""

    def __init__(self) -> None:
        self._recent: deque[tuple[object, str]] = deque(maxlen=CYCLE_MAX)
        # For each length of cycle, how many calls in a row equalled the one that far back.
        self._matched = [0] * CYCLE_MAX
        self.calls = self.turns = 0
        self.tools: tuple[str, ...] = ()

    def forget(self) -> None:
        self._recent.clear()
        self._matched, self.turns = [0] * CYCLE_MAX, 0

    def add(self, tool: str, digest: object) -> None:
        earlier = [seen for seen, _ in reversed(tuple(self._recent))]
        self._recent.append((digest, tool))
        self.calls += 1
        turns, length = 1, 1
        for back, seen in enumerate(earlier):
            self._matched[back] = self._matched[back] + 1 if seen == digest else 0
            if (found := self._matched[back] // (back + 1) + 1) > turns:
                turns, length = found, back + 1
        self.tools = tuple(name for _, name in tuple(self._recent)[-length:])
        self.turns = turns
