"""Opens and closes runs: finds the parent, and records who runs the block."""

import math
import sys
from types import FrameType

from agents_sdk import _roaming
from agents_sdk._abort.stop import Stop, attend
from agents_sdk._inspect.frames import module_of
from agents_sdk._inspect.waiting import awaited_when_raised, is_callers_leaving
from agents_sdk._model.owner import calling_scope
from agents_sdk._model.work import Job, running
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._snapshot.dead_tasks import leave_loop, watch_loop
from agents_sdk._state import (
    NOWHERE,
    OPEN_STEPS_MAX,
    Holder,
    Run,
    Scope,
    current,
    innermost_open,
    running_task,
)
from agents_sdk._steps import lower_shield, with_statement
from agents_sdk._tracing import TRACE_MODULE, join_trace

NESTING_MAX = 100


def parent_scope(holder: Holder, parent: Run | bool) -> Scope | None:
    _roaming.rejoin()
    if isinstance(parent, Run):
        scope = parent.scope_in(current.get()) or parent.root
    else:
        scope = calling_scope() if parent else NOWHERE
    run = scope.run
    if run.holder is not holder or run.closed or len(run.scopes) >= OPEN_STEPS_MAX:
        return None
    if run.depth >= NESTING_MAX:
        raise RuntimeError(
            f"Sessions are nested {NESTING_MAX} deep under {run.options.id!r}."
            " End the recursion, or pass parent=False."
        )
    if run.attention:
        attend(run, asks_to_work=True)
    return scope


def open_run(run: Run, above: Scope | None, caller: FrameType, is_parent_named: bool) -> None:
    holder, root, task = run.holder, run.root, running_task()
    run.thread = running_thread()
    root.strand = task or run.thread
    root.frame = frame = with_statement(caller)
    run.package = module_of(frame).partition(".")[0]
    if frame.f_code.co_flags & _roaming.GENERATOR:
        run.generator = frame
    if task is not None:
        run.task, run.cancelling_at_entry = task, task.cancelling()
        run.loop = task.get_loop()
        watch_loop(run.loop)

    if TRACE_MODULE in sys.modules:
        join_trace(run)

    around = calling_scope().run
    root.outer = innermost_open(current.get())
    root.began = root.last = run.clock()
    root.closed = run.closed = False
    if above is not None:
        run.parent, run.depth, root.parent = above.run, above.run.depth + 1, above
        above.last = root.began
        above.run.scopes[root] = None
        above.run.mark_changed()
    # An unrelated session on the same task or thread would be hit by that one's abort.
    run.shielded = [each for each in around.lineage() if _shares_strand(each, run)]
    for each in run.shielded:
        each.shields[run] = None
    if task is None and (work := running.get(run.thread)) is not None:
        if not run.within(work.scope.run):
            work.other_session = run
        elif not (is_parent_named or isinstance(work, Job)) and run.parent in work.runs:
            run.in_thread = work
    current.set(root)
    if run.generator is not None:
        _roaming.remember(root, run.generator)
    if not holder.closed:
        holder.runs[run.number] = run
        run.mark_urgent()


def _shares_strand(outer: Run, run: Run) -> bool:
    return not outer.closed and outer.root.strand == run.root.strand and not run.within(outer)


def close_run(run: Run, error: BaseException | None = None) -> Stop | None:
    """At the end of its block. Returns the abort, if one came before that."""
    root = run.root
    run.failed = error is not None
    if run.has_left:
        return None
    if error is not None and (run.work or run.tasks) and not run.closed:
        run.waited_for = awaited_when_raised(run, error)
        run.was_abandoned = is_callers_leaving(error)
    stop = None
    if not _stays_open(run):
        stop = None if run.closed else run.settle(None)
        if stop is not None:
            # Whoever won may not have got this far, and the keeper must not miss it.
            run.stop = stop
        if run.parent is not None:
            root.open_ancestor().last = run.clock()
        root.closed = run.closed = True
    if root.in_generator is not None:
        _roaming.forget(root, root.in_generator)
    if run.parent is not None:
        run.parent.scopes.pop(root, None)
        run.parent.mark_urgent()
    if run.loop is not None:
        leave_loop(run.loop)
    lower_shield(run, run.shielded)
    if current.get().run is run:
        current.set(innermost_open(root.outer))
    run.mark_urgent()
    # A process may be ended right after a session, as a pool's worker is.
    run.holder.tell_end(run)
    if stop is not None or (run.deadline != math.inf and len(run.holder.runs) == 1):
        run.call_keeper()
    if run.end_trace is not None:
        run.end_trace()
    return stop


def _stays_open(run: Run) -> bool:
    """For work of its own that still runs. The keeper closes it once that has ended."""
    if not (run.work or run.waited_for) or run.closed or run.holder.closed or run.is_program:
        return False
    jobs = (each for each in list(run.work) if isinstance(each, Job))
    if not run.waited_for and all(each.is_over() for each in jobs):
        return False
    # Set before the fate is read: either we see an abort, or that abort sees the block gone.
    run.has_left = True
    if run.fate is not None:
        run.has_left = False
        return False
    if run.parent is not None:
        run.root.open_ancestor().last = run.clock()
    run.task = run.generator = run.root.strand = run.root.frame = None
    return True
