"""Which scope a task is in now."""

import asyncio

from agents_sdk._model.run import NOWHERE, Scope, current
from agents_sdk._model.strands import Task
from agents_sdk._model.work import carried
from agents_sdk._runtime.tasks import context_of


def scope_of(task: Task) -> Scope:
    """The scope that the task's context names. It may have closed since."""
    context = context_of(task)
    if context is None:
        return NOWHERE
    scope, owner = context.get(current, NOWHERE), context.get(carried)
    return owner.scope if scope is NOWHERE and owner is not None else scope


def live_tasks(loop: asyncio.AbstractEventLoop) -> list[Task]:
    """Of every session, and of none."""
    return list(asyncio.all_tasks(loop))
