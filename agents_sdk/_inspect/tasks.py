"""Which session a task belongs to, and what it waits for."""

import asyncio
import concurrent.futures
import gc
import sys
import weakref
from collections.abc import Iterator, Set
from contextlib import suppress
from contextvars import Context
from typing import Any, cast

from agents_sdk._state import NOWHERE, Run, Scope, Task, current

_AWAITED_MAX = 1_000


def scope_of(task: Task) -> Scope:
    """The scope that the task's context names. It may have closed since."""
    if sys.version_info >= (3, 12):
        return task.get_context().get(current, NOWHERE)
    for each in gc.get_referents(task):
        if type(each) is Context:
            return each.get(current, NOWHERE)
    context: Context | None = getattr(task, "_context", None)  # A task that is written in Python.
    return NOWHERE if context is None else context.get(current, NOWHERE)


def _references(loop: asyncio.AbstractEventLoop) -> Set[weakref.ref[Task]]:
    """To at least the loop's tasks, with the finished ones that something still refers to."""
    if sys.version_info >= (3, 14):
        return set(map(weakref.ref, asyncio.all_tasks(loop)))
    name = "_scheduled_tasks" if sys.version_info >= (3, 12) else "_all_tasks"
    # An operation on the set behind the WeakSet is atomic, which iterating the WeakSet is not.
    return cast(set[weakref.ref[Task]], getattr(asyncio.tasks, name).data)


def known_tasks(loop: asyncio.AbstractEventLoop) -> list[Task]:
    tasks = (reference() for reference in list(_references(loop)))
    return [task for task in tasks if task is not None and task.get_loop() is loop]


class TaskIndex:
    """Tasks by the run that they were started in. That never changes, so each is read once."""

    def __init__(self) -> None:
        self._homes: dict[weakref.ref[Task], tuple[str, int]] = {}
        self._seen: set[weakref.ref[Task]] = set()
        self._by_run: dict[tuple[str, int], dict[weakref.ref[Task], None]] = {}

    def update(self, loop: asyncio.AbstractEventLoop) -> None:
        references = _references(loop)
        for reference in references - self._seen:
            self._seen.add(reference)
            if (task := reference()) is not None and (scope := _started_in(task)) is not NOWHERE:
                self._homes[reference] = home = scope.run.holder.id, scope.run.number
                self._by_run.setdefault(home, {})[reference] = None
        if len(self._seen) > 2 * len(references):
            for reference in [each for each in self._seen if each() is None]:
                self._seen.remove(reference)
                if gone_from := self._homes.pop(reference, None):
                    del self._by_run[gone_from][reference]
                    if not self._by_run[gone_from]:
                        del self._by_run[gone_from]

    def started_in(self, run: Run) -> list[Task]:
        tasks = (reference() for reference in self._by_run.get((run.holder.id, run.number), ()))
        return [task for task in tasks if task is not None]


def _started_in(task: Task) -> Scope:
    scope = scope_of(task)
    while scope.run.task is task or scope.strand is task:
        scope = (scope.run.root if scope.run.task is task else scope).outer
    return scope


def failure_of(task: Task) -> BaseException | None:
    """Unlike `Task.exception`, this leaves asyncio's "never retrieved" message in place."""
    return getattr(task, "_exception", None)


def awaited_by(task: Task) -> Iterator[Task | concurrent.futures.Future[Any]]:
    """The tasks and pool jobs that cancelling `task` would cancel too."""
    if (waiter := getattr(task, "_fut_waiter", None)) is not None:
        yield from behind(waiter)


def behind(future: asyncio.Future[Any]) -> Iterator[Task | concurrent.futures.Future[Any]]:
    """Who is to complete the future: a task, those of a `gather`, or a pool's job."""
    if future.done():
        return
    if isinstance(future, asyncio.Task):
        yield future
    elif children := getattr(future, "_children", None):
        for child in list(children)[:_AWAITED_MAX]:
            yield from behind(child)
    else:
        linked = _closed_over(future, "_call_check_cancel")
        yield from (each for each in linked if isinstance(each, concurrent.futures.Future))


def shielded_by(task: Task) -> Iterator[Task | concurrent.futures.Future[Any]]:
    """Those that `task` awaits through `asyncio.shield`."""
    for each in _closed_over(getattr(task, "_fut_waiter", None), "_outer_done_callback"):
        if isinstance(each, asyncio.Future):
            yield from behind(each)


def _closed_over(future: object, callback_name: str) -> Iterator[object]:
    """asyncio links one future to another only through the closure of a callback."""
    for callback, _ in list(getattr(future, "_callbacks", None) or ()):
        if getattr(callback, "__name__", "") == callback_name:
            for cell in callback.__closure__:
                with suppress(ValueError):
                    yield cell.cell_contents
