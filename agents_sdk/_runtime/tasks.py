"""What asyncio knows of its loops and tasks, and does not tell."""

import asyncio
import gc
import sys
from contextvars import Context
from typing import Any

running_loop = asyncio._get_running_loop
"""Unlike `get_running_loop`, it returns None where there is none, which is far cheaper."""


def context_of(task: asyncio.Task[Any]) -> Context | None:
    if sys.version_info >= (3, 12):
        return task.get_context()
    for each in gc.get_referents(task):
        if type(each) is Context:
            return each
    return getattr(task, "_context", None)  # A task that is written in Python.


def failure_of(task: asyncio.Task[Any]) -> BaseException | None:
    """Unlike `Task.exception`, this leaves asyncio's "never retrieved" message in place."""
    return getattr(task, "_exception", None)


def is_one_read(task: asyncio.Task[Any]) -> bool:
    """Whether it only fetches a stream's next item, as libraries do to put a time limit on that."""
    awaited = task.get_coro()
    name = getattr(awaited, "__name__", type(awaited).__name__)
    return name in ("__anext__", "async_generator_asend", "anext_awaitable")


def has_cancel_pending(task: asyncio.Task[Any]) -> bool:
    """Whether its next await will raise `CancelledError`."""
    return bool(getattr(task, "_must_cancel", False))


def thread_of(loop: asyncio.AbstractEventLoop) -> int | None:
    """uvloop does not tell."""
    return getattr(loop, "_thread_id", None)


def is_loops_frame(name: str) -> bool:
    """By its function's name: the frames in which a loop calls a task or a callback."""
    return name in ("_run", "_run_once")


def takes_first_result(name: str) -> bool:
    """By its function's name: the frames in which `as_completed` waits."""
    return name in ("as_completed", "_wait_for_one")


def transport_of(stream: object) -> Any:
    """Of one of asyncio's streams, or of a server's object that keeps one as they do."""
    names = getattr(stream, "__dict__", {})
    return names.get("transport") or names.get("_transport")
