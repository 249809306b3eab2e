"""Notices that an event loop is blocked, and by whom."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field

from agents_sdk._inspect import tasks
from agents_sdk._keeper.measuring.pauses import PAUSE_SECONDS_MIN, PAUSES_MAX, Span, remember
from agents_sdk._model.attempts import attempts_around
from agents_sdk._model.run import NOWHERE, Run, Scope, enclosing
from agents_sdk._model.strands import Task

# A probe that is only this old may simply be in the queue.
_ANSWER_SECONDS = 0.02
# Any more are reviewed in their turn, as a burst must be.
_PUT_OFF_MAX = 100


@dataclass
class _Blame:
    start: float
    end: float
    runs: frozenset[int]
    """The blocker's run and those around it, by number. Empty for a blocker outside any."""
    attempts: tuple[int, ...]
    """Those around the blocker, innermost first, by number."""
    confirmed: bool = False

    def falls_on(self, scope: Scope) -> bool:
        """Not on a step beside one that can be stopped alone."""
        run = scope.run
        if run.number not in self.runs:
            return False
        if not (self.attempts and run.options.recover) or scope is run.root:
            return True
        is_around = (attempt := scope.attempt) is not None and attempt.number in self.attempts
        return is_around or self.attempts[0] in _attempts_of(scope)


@dataclass(eq=False)
class _Pause:
    start: float
    end: float
    blames: list[_Blame] = field(default_factory=list)

    def spans_for(self, scope: Scope) -> Iterator[Span]:
        start = self.start
        for blame in self.blames:
            if blame.confirmed and blame.falls_on(scope):
                yield start, blame.start
                start = blame.end
        yield start, self.end


def _runs_of(scope: Scope) -> frozenset[int]:
    return frozenset(() if scope is NOWHERE else (run.number for run in scope.run.lineage()))


def _attempts_of(scope: Scope) -> tuple[int, ...]:
    return tuple(each.number for each in attempts_around(scope))


class LoopWatch:
    """Keeps one probe in the loop's queue. While it goes unanswered, the loop is paused."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        thread: int,
        clock: Callable[[], float],
        alive_at: float,
    ) -> None:
        self.loop = loop
        self.thread = thread
        self.runs = 0
        self.last_pause_end = 0.0
        self._clock = clock
        self._answered_at: float | None = alive_at
        self._alive_at = self._asked_at = alive_at
        self._is_ping_due = False
        self._put_off: dict[Run, None] = {}
        self._pause: _Pause | None = None
        self._past: deque[_Pause] = deque()
        self._blocker: tuple[Task | None, frozenset[int], tuple[int, ...]] | None = None

    def _answer(self) -> None:
        self._answered_at = self._clock()
        for run in list(self._put_off)[:1]:
            run.holder.wake()

    def put_off(self, run: Run) -> None:
        """Only the present pause spares it a verdict, and that may end too soon to count."""
        if len(self._put_off) < _PUT_OFF_MAX:
            self._put_off[run] = None

    def look(self, now: float, probe: bool) -> None:
        answered_at = self._answered_at
        # A loop that is not running is not blocked, and may never run again.
        if answered_at is None and self.loop.is_running():
            if now - self._asked_at >= _ANSWER_SECONDS:
                self._extend_pause(now, sample=probe)
            return
        self._alive_at = now if answered_at is None else answered_at
        self._end_pause(self._alive_at)
        self._is_ping_due |= probe and answered_at is not None

    def ping(self) -> None:
        """Sends the probe, if `look` found one due."""
        if self._is_ping_due:
            self._is_ping_due, self._answered_at, self._asked_at = False, None, self._clock()
            with suppress(RuntimeError):  # It is closed.
                self.loop.call_soon_threadsafe(self._answer, context=Context())

    def _extend_pause(self, now: float, sample: bool) -> None:
        pause = self._pause = self._pause or _Pause(self._alive_at, self._alive_at)
        blames = pause.blames
        task = asyncio.current_task(self.loop)
        scope = enclosing(tasks.scope_of(task)) if task else NOWHERE
        blocker = task, _runs_of(scope), _attempts_of(scope)
        if blames and blocker == self._blocker:
            blames[-1].end = now
            # Seen once, a task may only be taking its turn on a busy loop.
            blames[-1].confirmed |= sample
        else:
            if blames and (not blames[-1].confirmed or len(blames) >= PAUSES_MAX):
                blames.pop()
            blames.append(_Blame(pause.end, now, *blocker[1:]))
        pause.end, self._blocker = now, blocker

    def _end_pause(self, at: float) -> None:
        pause, self._pause, self._blocker = self._pause, None, None
        while self._put_off:
            self._put_off.popitem()[0].mark_urgent()
        if pause is not None and at - pause.start >= PAUSE_SECONDS_MIN:
            pause.end = pause.blames[-1].end = self.last_pause_end = at
            remember(self._past, pause, lambda each: each.end - each.start)

    @property
    def is_paused(self) -> bool:
        return self._pause is not None

    def spans_for(self, scope: Scope, since: float) -> Iterator[Span]:
        """A pause that is still going on counts whatever its length, since it may yet grow."""
        for pause in (*self._past, self._pause):
            if pause is not None and pause.end > since:
                yield from pause.spans_for(scope)

    def blocked(self) -> tuple[float, frozenset[int]] | None:
        """Since when one blocker has held the loop, if that is long enough to be a pause."""
        if self._pause is None:
            return None
        blame = self._pause.blames[-1]
        return (blame.start, blame.runs) if blame.end - blame.start >= PAUSE_SECONDS_MIN else None

    def is_blocked_by(self, run: Run) -> bool:
        blocked = self.blocked()
        return blocked is not None and run.number in blocked[1]
