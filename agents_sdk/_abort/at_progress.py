"""The gentlest way to deliver an abort: the run's own next touch or step raises it."""

import asyncio
import sys
from typing import NoReturn

from agents_sdk._errors import Abort, SessionAborted, StepStalled
from agents_sdk._model.abort import Stop
from agents_sdk._model.attempts import Attempt
from agents_sdk._model.owner import is_called_by
from agents_sdk._model.run import Run, current
from agents_sdk._model.strands import Strand, Task, running_strand
from agents_sdk._model.work import Job, running
from agents_sdk._runtime.tasks import failure_of, is_one_read, running_loop


def check_progress(
    run: Run, asks_to_work: bool = False, spends: bool = False, opens_step: bool = False
) -> None:
    """The slow path of all progress: tells the keeper, or raises the abort."""
    if run.stop is None:
        run.take_progress()
    _deliver(run, asks_to_work, spends, opens_step)
    for attempt in run.abort.stopping:
        _deliver(attempt, asks_to_work, opens_step=opens_step)


def check_aborts(run: Run) -> None:
    """For the SDK's own waits, which nothing interrupts. It is no progress."""
    for session in run.lineage():
        for each in (session, *session.abort.stopping):
            _deliver(each, asks_to_work=True)


def _deliver(run: Run, asks_to_work: bool, spends: bool = False, opens_step: bool = False) -> None:
    if (stop := run.stop) is None:
        return
    strand, now = running_strand(), run.clock()
    if run.abort.shields or not stop.due(strand, now):
        return
    may_raise = _may_raise(run, stop, strand, asks_to_work, opens_step)
    if not (may_raise or (spends and _is_spender(run, strand))):
        return
    # The abort may have come from a child task, which makes this clean-up code already.
    if strand in stop.told or not is_unwinding(sys.exception()):
        raise_abort(run, stop)
    stop.told[strand] = now


def raise_abort(run: Run, stop: Stop, cause: BaseException | None = None) -> NoReturn:
    strand = running_strand()
    stop.told[strand] = run.clock()
    if not isinstance(strand, int) and strand is not run.block.task:
        strand.add_done_callback(take_abort_or_read)
    if cause is None:
        raise Abort
    raise Abort from cause


def take_abort(task: Task) -> None:
    """Or asyncio would log it as never retrieved. So it would a stream's end, with no reader."""
    if isinstance(failure_of(task), Abort | SessionAborted | StepStalled | StopAsyncIteration):
        task.exception()


def take_abort_or_read(task: Task) -> None:
    """For one that ends after the abort, when a read fails because its stream has been closed."""
    take_abort(task)
    if failure_of(task) is not None and is_one_read(task):
        task.exception()


def _may_raise(run: Run, stop: Stop, strand: Strand, asks_to_work: bool, opens_step: bool) -> bool:
    in_context = run.has_inside(current.get())
    if isinstance(strand, int):
        work = running.get(strand)
        if work is not None and work in stop.own:
            return not work.is_clean_up and running_loop() is None
        if strand in stop.threads and in_context and run.block.generator is None:
            return running_loop() is None or strand == run.root.strand
        if run.closed or run.suspended:
            return False
        if strand == run.root.strand:
            return in_context or asks_to_work
        if work is not None and run in work.runs and not isinstance(work, Job):
            return opens_step  # Short of that, a thread that nobody waits for may be shared.
        # On a loop's thread this is a plain callback, which may serve anyone.
        is_guest = asks_to_work and not in_context and running_loop() is None
        return (is_guest and run.role != "attempt") or is_called_by(run.block.generator)
    if run.closed or run.suspended:
        return False
    if isinstance(run, Attempt) and not run.exit_can_wait and run.owned:
        return False  # Only a cancel can be held back until its work has stopped.
    if run.block.generator is not None:
        return is_called_by(run.block.generator)
    if strand is run.block.task:
        return True
    if isinstance(run, Attempt) and strand not in stop.own:
        return False  # The session goes on, and may need a task that the step only started.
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
        return running_loop() is None
    return run.has_inside(current.get()) and not strand.cancelling()


def is_unwinding(error: object) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Abort) is not None
    return isinstance(error, Abort | asyncio.CancelledError)
