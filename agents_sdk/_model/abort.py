"""The part of a run that concerns its abort: the abort itself, its shields and its releases."""

import asyncio
import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agents_sdk._errors import SessionAborted
from agents_sdk._model.strands import Strand, Task
from agents_sdk.wire import Json

RELEASES_MAX = 10_000
_PRUNE_EVERY = 64
CANCEL_MESSAGE = "aborted by Session Watchdog"
# Three deliveries then fit into the grace period.
CLEANUP_SHARE = 0.4


@dataclass
class Account:
    """What a spender that marked a run leaves for the keeper to report."""

    summary: str
    snapshot: Json | None = None
    child: int | None = None
    """The number of the run that was marked with it, on the way down to the spender."""


@dataclass(eq=False)
class Stop:
    """One abort. The keeper works through it, and whoever delivers it notes that in `told`."""

    reason: str
    step: str | None
    stuck_at: str | None
    incident_id: str
    grace: float
    told: dict[Strand, float] = field(default_factory=dict)
    """When each strand last got the abort. A family of runs shares it, so that a task which
    works for both parent and child is not hit again while it cleans up."""
    cancels: dict[Task, int] = field(default_factory=dict)
    cancelling_before: dict[Task, int] = field(default_factory=dict)
    own: Collection[object] = ()
    """The recorded work that it stops."""
    threads: Collection[Strand] = ()
    """The threads last seen in the run's block, or in a step of it."""
    older_tasks: Collection[int] | None = None
    """The `id` of each task that the run had when it was marked."""
    has_cancelled_block = False
    """The cancel of the block's task is in its loop's queue, or has been made."""
    holds_work = True
    """A job or thread that has the abort must not end yet, since its waiter may not have it."""
    ends_children = False
    unwinder: Task | None = None
    """Unwinds the parked generator that the block is in, for a reader that may come back."""
    waits_for_reader = False
    account: Account | None = None
    _release: dict[None, Future[None] | None] = field(default_factory=dict)

    @property
    def cleanup(self) -> float:
        """How long a strand is left alone after it got the abort, and the limit of one release."""
        return self.grace * CLEANUP_SHARE

    def note_released(self) -> None:
        """From one thread only."""
        if (awaited := self._release.setdefault(None, None)) is not None and not awaited.done():
            awaited.set_result(None)

    def when_released(self) -> Future[None] | None:
        """None if all has been released. Few exits ask, and a future is costly to make."""
        return self._release.setdefault(None, Future())

    def due(self, strand: Strand, now: float) -> bool:
        return now >= self.told.get(strand, -math.inf) + self.cleanup

    def is_clean_up(self, started: Any) -> bool:
        """Whether this task, or other work, was started by code that had already got the abort."""
        if not isinstance(started, asyncio.Task):
            return bool(started.is_clean_up)
        older = self.older_tasks
        return bool(self.told) and older is not None and id(started) not in older

    def error(self, session_id: str) -> SessionAborted:
        return SessionAborted(session_id, self.reason, self.step, self.stuck_at, self.incident_id)


@dataclass(frozen=True, eq=False)
class Release:
    """Something to end, or to call, if the run is aborted."""

    act: Callable[[float], object]
    """Takes its time limit. What it returns is awaited, on `loop`, if it can be."""
    loop: asyncio.AbstractEventLoop | None = None
    is_over: Callable[[], bool] = lambda: False


class AbortState:
    """The session's threads raise shields and add releases. The keeper only reads those."""

    recoveries = 0
    """How many stalls the keeper has answered by stopping only a step."""
    stopping: Sequence[Any] = ()
    """The `Attempt` of each step that it is stopping now."""

    def __init__(self) -> None:
        self.shields: dict[object, Any] = {}
        """With each of the user's, the scope that it was raised in, and when."""
        self.releases: list[Release] = []
        self._fate: dict[str | None, Any] = {}

    @property
    def fate(self) -> Stop | None:
        return self._fate.get(None)

    def decide_fate(self, stop: Stop | None) -> Stop | None:
        """From any thread. The block's exit (None) and an abort race here, and the first stands."""
        fate: Stop | None = self._fate.setdefault(None, stop)
        return fate

    def decide_outcome(self, incident_id: str, is_saved: bool) -> bool:
        """For a step that was stopped. The keeper's report races with an unhandled error."""
        return bool(self._fate.setdefault(incident_id, is_saved))

    def begin_recovery(self, attempt: object) -> int:
        """From the keeper, as `end_recovery` is. Returns its number."""
        self.stopping = (*self.stopping, attempt)
        self.recoveries += 1
        return self.recoveries

    def end_recovery(self, attempt: object) -> None:
        self.stopping = tuple(each for each in self.stopping if each is not attempt)

    def raise_shield(self, shield: object, over: tuple[Any, float] | None = None) -> None:
        self.shields[shield] = over

    def lower_shield(self, shield: object) -> None:
        self.shields.pop(shield, None)

    def add_release(self, release: Release) -> bool:
        """Returns whether there was room for it."""
        releases = self.releases
        # A long session owns one thing after another, and must not keep them all.
        if self.fate is None and releases and len(releases) % _PRUNE_EVERY == 0:
            for each in [each for each in releases[-2 * _PRUNE_EVERY :] if each.is_over()]:
                self.remove_release(each)
        if len(releases) >= RELEASES_MAX and self.fate is None:
            releases[:] = [each for each in releases if not each.is_over()]
        if has_room := len(releases) < RELEASES_MAX:
            releases.append(release)
        return has_room

    def remove_release(self, release: Release) -> None:
        with suppress(ValueError):
            self.releases.remove(release)

    def let_go(self) -> None:
        self.releases = []
