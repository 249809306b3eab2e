"""Which scope a task is in now, and how it ended."""

import asyncio
import gc
import sys
from contextvars import Context

from agents_sdk._model.run import NOWHERE, Scope, Task, current
from agents_sdk._model.work import carried


def scope_of(task: Task) -> Scope:
    """The scope that the task's context names. It may have closed since."""
    context = _context_of(task)
    if context is None:
        return NOWHERE
    scope, owner = context.get(current, NOWHERE), context.get(carried)
    return owner.scope if scope is NOWHERE and owner is not None else scope


def _context_of(task: Task) -> Context | None:
    if sys.version_info >= (3, 12):
        return task.get_context()
    for each in gc.get_referents(task):
        if type(each) is Context:
            return each
    return getattr(task, "_context", None)  # A task that is written in Python.


def live_tasks(loop: asyncio.AbstractEventLoop) -> list[Task]:
    """Of every session, and of none."""
    return list(asyncio.all_tasks(loop))


def failure_of(task: Task) -> BaseException | None:
    """Unlike `Task.exception`, this leaves asyncio's "never retrieved" message in place."""
    return getattr(task, "_exception", None)
