"""Which session a task belongs to, and what it waits for."""

import asyncio
import concurrent.futures
import gc
import sys
from collections.abc import Iterator
from contextlib import suppress
from contextvars import Context
from typing import Any

from agents_sdk._state import NOWHERE, Scope, Task, current

_AWAITED_MAX = 1_000


def scope_of(task: Task) -> Scope:
    """The scope that the task's context names. It may have closed since."""
    if sys.version_info >= (3, 12):
        context: Context | None = task.get_context()
    else:
        context = getattr(task, "_context", None) or next(
            (each for each in gc.get_referents(task) if type(each) is Context), None
        )
    return NOWHERE if context is None else context.get(current, NOWHERE)


def known_tasks(loop: asyncio.AbstractEventLoop) -> list[Task]:
    """The loop's tasks, with the finished ones that something still refers to."""
    registry = getattr(
        asyncio.tasks, "_scheduled_tasks", getattr(asyncio.tasks, "_all_tasks", None)
    )
    if registry is None or sys.version_info >= (3, 14):
        return list(asyncio.all_tasks(loop))
    # Copying the set behind the WeakSet is atomic, which iterating it from this thread is not.
    tasks = (reference() for reference in list(registry.data))
    return [task for task in tasks if task is not None and task.get_loop() is loop]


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
