"""A run's tasks that raised. One that dies unreferenced would otherwise only be logged."""

import asyncio
import traceback
from contextlib import suppress
from typing import Any

from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._inspect.census import Census
from agents_sdk._inspect.tasks import scope_of
from agents_sdk._model.diagnostics import DEAD_TASKS_MAX
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Task
from agents_sdk._runtime.tasks import failure_of
from agents_sdk._snapshot.masking import shown, shown_name
from agents_sdk._snapshot.stacks import stack_of_error
from agents_sdk.wire import Json

Loop = asyncio.AbstractEventLoop


def dead_task(task: Task, package: str) -> Json | None:
    """What is known of a task that raised, or None if it did not."""
    error = failure_of(task)
    if error is None or isinstance(error, asyncio.CancelledError | Abort | SessionAborted):
        return None
    # `str(error)` would run the user's code, which might hang.
    words = [
        str(each)
        for each in error.args[:8]
        if type(each) in (str, float) or (type(each) is int and abs(each) < 1 << 64)
    ]
    return {
        "name": shown_name(task.get_name()),
        "exception": shown_name(type(error).__qualname__),
        "message": shown(", ".join(words), 1024),
        "frames": stack_of_error(list(traceback.walk_tb(error.__traceback__)), package).shown(),
    }


def dead_tasks_of(run: Run, census: Census) -> list[Json]:
    found = list(run.diagnostics.dead_tasks)
    for task in census.tasks_of(run):
        has_room = len(found) < 2 * DEAD_TASKS_MAX
        if has_room and task.done() and (dead := dead_task(task, run.block.package)):
            found.append(dead)
    return found


class _Handler:
    """A loop's exception handler that passes all but our own abort on to the one before it."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, loop: Loop, context: dict[str, Any]) -> None:
        if "future" in context and isinstance(context.get("exception"), Abort):
            return  # Nobody need retrieve our own abort.
        with suppress(Exception):
            task = context.get("future")
            if isinstance(task, asyncio.Task):
                run = scope_of(task).run
                if not run.closed and (dead := dead_task(task, run.block.package)):
                    run.diagnostics.add_dead_task(dead)
        if self.previous is None:
            loop.default_exception_handler(context)
        else:
            self.previous(loop, context)


_ONLY_HANDLER = _Handler(None)
_open_runs: dict[Loop, int] = {}


def watch_loop(loop: Loop) -> None:
    _open_runs[loop] = count = _open_runs.get(loop, 0) + 1
    if count == 1:
        previous = loop.get_exception_handler()
        loop.set_exception_handler(_ONLY_HANDLER if previous is None else _Handler(previous))


def leave_loop(loop: Loop) -> None:
    """With its last session, the loop gets its own handler back."""
    count = _open_runs.pop(loop, 1) - 1
    if count:
        _open_runs[loop] = count
    elif isinstance(handler := loop.get_exception_handler(), _Handler):
        loop.set_exception_handler(handler.previous)
