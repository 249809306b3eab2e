"""Keeps the exception of a task that died unreferenced, which is otherwise only logged."""

import asyncio
from contextlib import suppress
from typing import Any

from agents_sdk._inspect.tasks import scope_of
from agents_sdk._snapshot.build import dead_task

Loop = asyncio.AbstractEventLoop


class _Handler:
    """A loop's exception handler that passes everything on, unchanged, to the one before it."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, loop: Loop, context: dict[str, Any]) -> None:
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


_open_runs: dict[Loop, int] = {}


def watch_loop(loop: Loop) -> None:
    _open_runs[loop] = count = _open_runs.get(loop, 0) + 1
    if count == 1:
        loop.set_exception_handler(_Handler(loop.get_exception_handler()))


def leave_loop(loop: Loop) -> None:
    """With its last session, the loop gets its own handler back."""
    count = _open_runs.pop(loop, 1) - 1
    if count:
        _open_runs[loop] = count
    elif isinstance(handler := loop.get_exception_handler(), _Handler):
        loop.set_exception_handler(handler.previous)
