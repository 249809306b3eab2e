"""Runs the host's code (callbacks, log handlers) where a hang in it cannot stop the keeper."""

import _thread
import asyncio
import inspect
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from agents_sdk._util.loop_offers import Loop, LoopOffers

THREADS_MAX = 128
QUEUED_MAX = 100_000
THREAD_PREFIX = "session-watchdog"

logger = logging.getLogger("agents_sdk")


def rest(seconds: float) -> None:
    """For the SDK's own threads. A host's tests mock `time.sleep`, and faketime breaks it."""
    threading.Event().wait(seconds)


class CallbackThreads:
    """A pool of daemon threads, which exist only while there is work.

    `ThreadPoolExecutor` would not do: it joins its threads at exit, so a hung callback would hang
    the host.
    """

    def __init__(self, threads_max: int = THREADS_MAX) -> None:
        self._threads_max = threads_max
        self._queue: deque[Callable[[], object]] = deque()
        self._lock = _thread.allocate_lock()
        self._threads = 0
        self._offers = LoopOffers(lambda job: self.submit(lambda: asyncio.run(job())))

    def log(self, level: int, message: str, error: BaseException | None = None) -> None:
        self.submit(lambda: logger.log(level, "%s", message, exc_info=error))

    def call(self, callback: Callable[[], object], loop: Loop | None, limit: float) -> Future[None]:
        """Calls `callback`, and awaits what it returns on `loop`. Errors are only logged."""
        done: Future[None] = Future()

        def failed(error: BaseException) -> None:
            self.log(logging.ERROR, f"The callback {callback!r} failed.", error)

        async def finish(pending: Awaitable[object]) -> None:
            try:
                async with asyncio.timeout(limit):
                    await pending
            except Exception as error:
                failed(error)
            finally:
                done.set_result(None)

        def start() -> None:
            try:
                result = callback()
            except BaseException as error:
                failed(error)
                result = None
            if not inspect.isawaitable(result):
                done.set_result(None)
            elif loop is not None and not loop.is_closed():
                self._offers.offer(partial(finish, result), loop, limit)
            else:
                asyncio.run(finish(result))

        self.submit(start)
        return done

    def submit(self, job: Callable[[], object]) -> None:
        with self._lock:
            if len(self._queue) >= QUEUED_MAX:
                return
            self._queue.append(job)
            if self._threads >= self._threads_max:
                return
            self._threads += 1
        try:
            threading.Thread(
                target=self._work, name=f"{THREAD_PREFIX}-callback", daemon=True
            ).start()
        except RuntimeError:  # Out of threads, or exiting: the job waits for the next worker.
            with self._lock:
                self._threads -= 1

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                job = self._queue.popleft()
            with suppress(BaseException):
                job()
