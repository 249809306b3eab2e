"""Opens and closes runs: finds the parent, and records who runs the block."""

import math
import sys
from types import FrameType

from agents_sdk._abort.at_progress import check_progress
from agents_sdk._abort.attempt_exit import abort_if_unhandled
from agents_sdk._inspect.waiting import awaited_when_raised, is_callers_leaving
from agents_sdk._model import generators
from agents_sdk._model.abort import Stop
from agents_sdk._model.owner import attempts_of, calling_scope
from agents_sdk._model.run import (
    NOWHERE,
    OPEN_STEPS_MAX,
    Holder,
    Run,
    Scope,
    current_scope,
    enter_scope,
    innermost_open,
)
from agents_sdk._model.strands import running_task
from agents_sdk._model.work import Job, running, work_of
from agents_sdk._runtime.frames import module_of
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._session.steps import lower_shield, with_statement
from agents_sdk._session.tracing import TRACE_MODULE, join_trace
from agents_sdk._snapshot.dead_tasks import leave_loop, watch_loop

NESTING_MAX = 100


def parent_scope(holder: Holder, parent: Run | bool) -> Scope | None:
    generators.restore_scope()
    if isinstance(parent, Run):
        scope = parent.scope_in(current_scope()) or parent.root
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
    if run.needs_slow_path:
        check_progress(run, asks_to_work=True)
    return scope


def open_run(
    run: Run, above: Scope | None, caller: FrameType, is_alone: bool, is_parent_named: bool
) -> None:
    """`is_alone`: it has no parent, and the caller works for no other session."""
    root, block, task, thread = run.root, run.block, running_task(), running_thread()
    root.frame = frame = with_statement(caller)
    generator = frame if frame.f_code.co_flags & generators.GENERATOR else None
    block.enter(thread, task, generator, module_of(frame).partition(".")[0])
    if block.loop is not None:
        watch_loop(block.loop)
    if TRACE_MODULE in sys.modules:
        join_trace(run)

    root.outer = NOWHERE
    run.open(task or thread)
    if not is_alone:
        _nest(run, above)
    if running and task is None and (work := running.get(thread)) is not None:
        if not run.within(work.scope.run):
            work.other_session = run
        elif not (is_parent_named or isinstance(work, Job)) and run.parent in work.runs:
            run.owned.note_thread(work)
    enter_scope(root)
    if generator is not None:
        generators.remember(root, frame)
    run.register()


def _nest(run: Run, above: Scope | None) -> None:
    root = run.root
    here = calling_scope()
    around = here.run
    root.outer = innermost_open(current_scope())
    # An unrelated session on the same task or thread would be hit by that one's abort.
    family = list(above.run.lineage()) if above else []
    outer_runs = (each for each in around.lineage() if not each.closed and each not in family)
    attempts = () if above or here is NOWHERE else attempts_of(here)
    run.nest(above, [each for each in (*outer_runs, *attempts) if each.root.strand == root.strand])


def close_run(run: Run, error: BaseException | None = None) -> Stop | None:
    """At the end of its block. Returns the abort, if one came before that."""
    root, block, owned = run.root, run.block, run.owned
    if block.has_left:
        return None
    if error is not None:
        block.fail(error)
        if run.abort.recoveries:
            abort_if_unhandled(run, error)
        if owned and not run.closed:
            owned.note_broken_wait(awaited_when_raised(run, error), is_callers_leaving(error))
    if run.parent is not None:  # It has its progress before it becomes a leaf again.
        root.open_ancestor().last = run.clock()
    stop = None if (owned.work or owned.waited_for) and _stays_open(run) else run.close()
    if run.parent is not None:
        run.leave_parent()
    if root.in_generator is not None:
        generators.forget(root, root.in_generator)
    if block.loop is not None:
        leave_loop(block.loop)
    if run.shielded:
        lower_shield(run, run.shielded)
    if current_scope().run is run:
        enter_scope(NOWHERE if root.outer is NOWHERE else innermost_open(root.outer))
    if run.closed and run.retire_if_unmet():
        run.diagnostics.end_trace()
        return None
    block.has_exited = run.closed and not block.has_left
    run.mark_urgent()
    # A process may be ended right after a session, as a pool's worker is.
    run.holder.tell_end(run)
    if stop is not None or (run.deadline != math.inf and len(run.holder.runs) == 1):
        run.call_keeper()
    run.diagnostics.end_trace()
    if stop is None and run.closed:
        # Kept until the keeper's next turn, the caller's objects would cost it a collection.
        root.frame = None
        block.let_go()
    return stop


def _stays_open(run: Run) -> bool:
    """For work of its own that still runs. The keeper closes it once that has ended."""
    # Once an aborted block had left, the keeper could close its run and take the exit's abort away.
    if run.closed or run.holder.closed or run.role == "program" or run.abort.fate is not None:
        return False
    jobs = (each for each in work_of(run) if isinstance(each, Job))
    if not run.owned.waited_for and all(each.is_over() for each in jobs):
        return False
    # Set before the fate is read: either we see an abort, or that abort sees the block gone.
    run.block.leave()
    if run.abort.fate is not None:
        run.block.leave(False)
        return False
    run.block.let_go()
    run.root.strand = run.root.frame = None
    return True
