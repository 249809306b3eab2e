"""Gives a coroutine to a loop in another thread, which may stop before it gets that far."""

import _thread
import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any

Loop = asyncio.AbstractEventLoop
Job = Callable[[], Coroutine[Any, Any, None]]

_LOOK_SECONDS = 0.02


class _QuietTask(asyncio.Task[None]):
    def __del__(self) -> None:
        """A loop may never run again. That is not worth a line in the host's log."""


class LoopOffers:
    """Each job runs once: on its loop, or through `elsewhere` if that loop stops first."""

    def __init__(self, elsewhere: Callable[[Job], None]) -> None:
        self._elsewhere = elsewhere
        self._open: dict[Job, Loop] = {}
        """Whoever takes a job out runs it."""
        self._watching = _thread.allocate_lock()

    def offer(self, job: Job, loop: Loop) -> None:
        """One of the threads that call this stays until every job has been taken."""
        self._open[job] = loop
        with suppress(RuntimeError):  # The loop is closed.
            # An empty context, so that the task is no part of the session it serves.
            loop.call_soon_threadsafe(self._begin, job, loop, context=Context())
        while self._open and self._watching.acquire(blocking=False):
            try:
                self._take_from_stopped_loops()
            finally:
                self._watching.release()

    def _take_from_stopped_loops(self) -> None:
        threading.Event().wait(_LOOK_SECONDS)
        for job, loop in self._open.copy().items():
            if not loop.is_running() and self._open.pop(job, None) is not None:
                self._elsewhere(job)

    def _begin(self, job: Job, loop: Loop) -> None:
        taking = self._take(job)
        taking.send(None)  # Python warns of a coroutine that is dropped before its first step.
        _QuietTask(taking, loop=loop)

    async def _take(self, job: Job) -> None:
        # `asyncio.run` cancels every task as it ends, and then waits for them.
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        if self._open.pop(job, None) is not None:
            await job()
