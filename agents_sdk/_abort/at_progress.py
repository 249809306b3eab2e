"""The gentlest way to deliver an abort: the run's own next touch or step raises it."""

import asyncio
import sys

from agents_sdk._errors import Abort
from agents_sdk._model.abort import Stop
from agents_sdk._model.owner import is_called_by
from agents_sdk._model.run import Run, current
from agents_sdk._model.strands import Strand, Task, running_strand
from agents_sdk._model.work import Job, running
from agents_sdk._runtime.tasks import failure_of, running_loop


def check_progress(
    run: Run, asks_to_work: bool = False, spends: bool = False, opens_step: bool = False
) -> None:
    """The slow path of all progress: tells the keeper, or raises the abort."""
    if run.stop is None:
        run.take_progress()
    if (stop := run.stop) is None:
        return
    strand, now = running_strand(), run.clock()
    if run.abort.shields or not stop.due(strand, now):
        return
    may_raise = _may_raise(run, stop, strand, asks_to_work, opens_step)
    if not (may_raise or (spends and _is_spender(run, strand))):
        return
    is_first = strand not in stop.told
    stop.told[strand] = now
    # The abort may have come from a child task, which makes this clean-up code already.
    if not (is_first and _is_unwinding(sys.exception())):
        if not isinstance(strand, int) and strand is not run.block.task:
            strand.add_done_callback(_take_abort)
        raise Abort


def _take_abort(task: Task) -> None:
    """Or asyncio would log it as never retrieved, if nobody awaits the task."""
    if isinstance(failure_of(task), Abort):
        task.exception()


def _may_raise(run: Run, stop: Stop, strand: Strand, asks_to_work: bool, opens_step: bool) -> bool:
    in_context = current.get().run.within(run)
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
        return is_guest or is_called_by(run.block.generator)
    if run.closed or run.suspended:
        return False
    if run.block.generator is not None:
        return is_called_by(run.block.generator)
    if strand is run.block.task:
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
        return running_loop() is None
    return current.get().run.within(run) and not strand.cancelling()


def _is_unwinding(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Abort) is not None
    return isinstance(error, Abort | asyncio.CancelledError)
