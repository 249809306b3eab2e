"""One abort of one run, and the gentlest way to deliver it: at the run's own next touch or step."""

import asyncio
import math
import sys
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field

from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._model.owner import is_called_by
from agents_sdk._model.work import Job, Started, Work, running
from agents_sdk._state import Run, Strand, Task, current, running_strand
from agents_sdk.wire import Json

CANCEL_MESSAGE = "aborted by Session Watchdog"
# Three deliveries then fit into the grace period.
_CLEANUP_SHARE = 0.4


@dataclass
class Account:
    """What a spender that marked a run leaves for the keeper to report."""

    summary: str
    snapshot: Json | None = None
    child: Run | None = None
    """Marked with it, on the way down to the spender."""


@dataclass(eq=False)
class Stop:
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
    own: Collection[Started] = ()
    """The recorded work that it stops."""
    threads: Collection[Strand] = ()
    """The threads last seen in the run's block, or in a step of it."""
    older_tasks: Collection[int] | None = None
    """The `id` of each task that the run had when it was marked."""
    ends_children = False
    unwinder: Task | None = None
    """Unwinds the parked generator that the block is in, for a reader that may come back."""
    waits_for_reader = False
    released: Future[None] = field(default_factory=Future)
    account: Account | None = None

    @property
    def cleanup(self) -> float:
        """How long a strand is left alone after it got the abort, and the limit of one release."""
        return self.grace * _CLEANUP_SHARE

    def due(self, strand: Strand, now: float) -> bool:
        return now >= self.told.get(strand, -math.inf) + self.cleanup

    def is_clean_up(self, started: Started) -> bool:
        """Whether it was started by code that had already got the abort."""
        if isinstance(started, Work):
            return started.is_clean_up
        older = self.older_tasks
        return bool(self.told) and older is not None and id(started) not in older

    def error(self, run: Run) -> SessionAborted:
        return SessionAborted(
            run.options.id, self.reason, self.step, self.stuck_at, self.incident_id
        )


def attend(
    run: Run, asks_to_work: bool = False, spends: bool = False, opens_step: bool = False
) -> None:
    """The slow path of all progress: tells the keeper, or raises the abort."""
    stop = run.stop
    if stop is None:
        run.attention = False
        if callback := run.on_progress:
            callback()
        run.mark_urgent()
        # The keeper sets `stop` and then `attention`, so an abort cannot slip between the two.
        if (stop := run.stop) is None:
            return
        run.attention = True
    strand, now = running_strand(), run.clock()
    if run.shields or not stop.due(strand, now):
        return
    may_raise = _may_raise(run, stop, strand, asks_to_work, opens_step)
    if not (may_raise or (spends and _is_spender(run, strand))):
        return
    is_first = strand not in stop.told
    stop.told[strand] = now
    # The abort may have come from a child task, which makes this clean-up code already.
    if not (is_first and _is_unwinding(sys.exception())):
        raise Abort


def _may_raise(run: Run, stop: Stop, strand: Strand, asks_to_work: bool, opens_step: bool) -> bool:
    in_context = current.get().run.within(run)
    if isinstance(strand, int):
        work = running.get(strand)
        if work is not None and work in stop.own:
            return not work.is_clean_up and asyncio._get_running_loop() is None
        if strand in stop.threads and in_context and run.generator is None:
            return asyncio._get_running_loop() is None or strand == run.root.strand
        if run.closed or run.suspended:
            return False
        if strand == run.root.strand:
            return in_context or asks_to_work
        if work is not None and run in work.runs and not isinstance(work, Job):
            return opens_step  # Short of that, a thread that nobody waits for may be shared.
        # On a loop's thread this is a plain callback, which may serve anyone.
        is_guest = asks_to_work and not in_context and asyncio._get_running_loop() is None
        return is_guest or is_called_by(run.generator)
    if run.closed or run.suspended:
        return False
    if run.generator is not None:
        return is_called_by(run.generator)
    if strand is run.task:
        return True
    # Once one task has it, the others hear by cancellation, or are strays to be left alone.
    now = run.clock()
    unwinding = any(
        not isinstance(each, int) and not stop.due(each, now) for each in list(stop.told)
    )
    return in_context and not unwinding and not strand.cancelling()


def _is_spender(run: Run, strand: Strand) -> bool:
    """Whoever spends past the budget works for the run, though the keeper has yet to see that."""
    if run.closed or run.suspended:
        return False
    if isinstance(strand, int):
        return asyncio._get_running_loop() is None
    return current.get().run.within(run) and not strand.cancelling()


def _is_unwinding(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Abort) is not None
    return isinstance(error, Abort | asyncio.CancelledError)
