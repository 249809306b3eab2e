"""Gives a coroutine to a loop in another thread, which may stop before it gets that far."""

import _thread
import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any

Loop = asyncio.AbstractEventLoop
Job = Callable[[], Coroutine[Any, Any, None]]

_LOOK_SECONDS = 0.02
# Between two calls of `run_until_complete` a loop stands still, and the job may need its sockets.
PAUSE_SECONDS_MAX = 1.0


class _QuietTask(asyncio.Task[None]):
    def __del__(self) -> None:
        """A loop may never run again. That is not worth a line in the host's log."""


class LoopOffers:
    """Each job starts once: on its loop, or through `elsewhere` if that loop ends first."""

    def __init__(self, elsewhere: Callable[[Job], None]) -> None:
        self._elsewhere = elsewhere
        self._open: dict[Job, tuple[Loop, float]] = {}
        """Whoever takes a job out runs it."""
        self._stopped_since: dict[Loop, float] = {}
        self._watching = _thread.allocate_lock()

    def offer(self, job: Job, loop: Loop, limit: float) -> None:
        """One of the threads that call this stays until every job has been taken."""
        self._open[job] = loop, min(PAUSE_SECONDS_MAX, limit / 2)
        with suppress(RuntimeError):  # The loop is closed.
            # An empty context, so that the task is no part of the session it serves.
            loop.call_soon_threadsafe(self._begin, job, loop, context=Context())
        while self._open and self._watching.acquire(blocking=False):
            try:
                self._take_from_ended_loops()
            finally:
                self._watching.release()

    def _take_from_ended_loops(self) -> None:
        threading.Event().wait(_LOOK_SECONDS)
        now, earlier, self._stopped_since = time.monotonic(), self._stopped_since, {}
        for job, (loop, pause) in self._open.copy().items():
            if loop.is_running():
                continue
            since = earlier.get(loop, now)
            if not loop.is_closed() and now - since < pause:
                self._stopped_since[loop] = since
            elif self._open.pop(job, None) is not None:
                self._elsewhere(job)

    def _begin(self, job: Job, loop: Loop) -> None:
        taking = self._take(job)
        taking.send(None)  # Python warns of a coroutine that is dropped before its first step.
        _QuietTask(taking, loop=loop)

    async def _take(self, job: Job) -> None:
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            # `asyncio.run` cancels every task as it ends, and then waits for them.
            if task := asyncio.current_task():
                task.uncancel()
        if self._open.pop(job, None) is not None:
            await job()
