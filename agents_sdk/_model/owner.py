"""Whom the calling code works for."""

import asyncio
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TypeVar

from agents_sdk._model.attempts import Attempt, attempts_around
from agents_sdk._model.generators import open_generators, restore_scope
from agents_sdk._model.run import NOWHERE, Run, Scope, current_scope
from agents_sdk._model.strands import running_task
from agents_sdk._model.work import Owner, Work, carried, running
from agents_sdk._runtime.frames import frame_at
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._runtime.tasks import running_loop

_W = TypeVar("_W", bound=Work)

_NOBODY = Owner(NOWHERE, ())

carried_owner = carried.get


def is_outside() -> bool:
    """A quick test that is true only if the caller certainly works for nobody."""
    return current_scope() is NOWHERE and carried_owner() is None and not open_generators


@contextmanager
def for_nobody() -> Iterator[None]:
    """For while a pool starts its own workers, which are no session's."""
    token = carried.set(_NOBODY)
    try:
        yield
    finally:
        carried.reset(token)


def calling_scope() -> Scope:
    """The innermost open scope that the calling code works in."""
    scope = open_scope(restore_scope() if open_generators else current_scope())
    owner = _recorded_owner()
    if owner is not None and owner.scope.run is not scope.run:
        recorded = open_scope(owner.scope)
        if scope is NOWHERE or (recorded.run is not scope.run and recorded.run.within(scope.run)):
            return recorded
    return scope


def _recorded_owner() -> Owner | None:
    # A library may run a job in a context that it copied before the generator's scope was in it.
    if open_generators and running_loop() is None:
        work = running.get(running_thread())
        if work is not None and work.scope.run.has_generator:
            return work
    return carried_owner()


def open_scope(scope: Scope) -> Scope:
    """From `scope` outwards. A generator's scope leaks to its consumer, who is not its work."""
    while scope is not NOWHERE:
        run = scope.run
        if not (scope.closed or run.closed) and (run.block.generator is None or _works_for(run)):
            break
        scope = scope.outer
    return scope


def _works_for(run: Run) -> bool:
    task = running_task()
    if task is None:
        owner = running.get(running_thread()) or carried_owner()
        return not run.suspended or (owner is not None and run in owner.runs)
    if weakref.ref(task) in run.owned.tasks:
        return True
    return not run.suspended and (task is run.block.task or is_called_by(run.block.generator))


def is_called_by(generator: FrameType | None) -> bool:
    frame = frame_at().f_back
    while frame is not None and frame is not generator:
        frame = frame.f_back
    return frame is not None


def calling_owner() -> tuple[Scope, tuple[Run, ...]]:
    """The scope, and the runs that work started now is recorded in. There may be none."""
    owner, scope = carried_owner(), current_scope()
    if owner is _NOBODY:
        return NOWHERE, ()
    if owner is not None or open_generators or scope.closed or scope.run.closed:
        scope = calling_scope()
    run = scope.run
    runs = () if scope is NOWHERE else (run,) if run.parent is None else _still_open(run)
    if not run.has_plain_steps or run.parent is not None:
        runs += attempts_of(scope)
    if owner is not None:
        runs += tuple(each for each in owner.runs if each.role == "timed call" and not each.closed)
    return scope, runs


def attempts_of(scope: Scope) -> tuple[Attempt, ...]:
    """Those that the calling code, which is in `scope`, works for."""
    around = attempts_around(scope)
    return tuple(each for each in around if each.block.generator is None or _works_for(each))


def stoppable_runs(scope: Scope) -> list[Run]:
    """All whose stop would hit the calling code: sessions, and attempts at steps."""
    return [*scope.run.lineage(), *attempts_of(scope)]


def runs_of_caller(run: Run) -> list[Run]:
    """As `stoppable_runs`, for code that knows only its session."""
    return stoppable_runs(run.scope_in(calling_scope()) or run.root)


def _still_open(run: Run) -> tuple[Run, ...]:
    return tuple(each for each in run.lineage() if not each.closed)


def new_work(kind: type[_W]) -> _W | None:
    """Not yet recorded. None if the caller works for nobody."""
    scope = current_scope()
    run = scope.run
    # Nearly every case, which skips the general rules.
    is_plain = not (open_generators or scope.closed or run.closed or run.parent or run.stop)
    if is_plain and run.has_plain_steps and carried_owner() is None:
        work = kind(scope, (run,))
        if (loop := running_loop()) is not None and (
            task := asyncio.current_task(loop)
        ) is not None:
            work.starter = weakref.ref(task)
        return work
    scope, runs = calling_owner()
    if not runs:
        return None
    work, task = kind(scope, runs), running_task()
    if task is not None:
        work.starter = weakref.ref(task)
    elif running:
        work.starter = running.get(running_thread())
    for run in runs:
        if (stop := run.stop) is not None:
            starter = task or running.get(running_thread())
            is_told = (task or running_thread()) in stop.told
            work.is_clean_up |= is_told or (starter is not None and stop.is_clean_up(starter))
    return work
