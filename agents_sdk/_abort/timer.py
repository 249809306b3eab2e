"""The thread that watches the deadlines of timed calls, and stops each one that is late."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from agents_sdk._abort.ladder import Ladder
from agents_sdk._inspect.census import Census
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import Holder, Run
from agents_sdk._util.callback_threads import THREAD_PREFIX, CallbackThreads

ASK_EVERY_SECONDS = 0.1
# A call that swallows the interruption gets it again after 40% of this.
_GRACE_SECONDS = 5.0
_LINGER_SECONDS = 5.0


class Deadline:
    """A call's private run. From `due_at` on, it is stopped as soon as `is_late` agrees."""

    def __init__(self, run: Run, due_at: float, is_late: Callable[[], bool]) -> None:
        self.run = run
        self.due_at = due_at
        self.is_late = is_late
        self.ladder: Ladder | None = None
        self.forget_at = math.inf


class Timer:
    """Its thread exists while there are calls, and for a little longer."""

    def __init__(self) -> None:
        self.holder = Holder(time.monotonic, lambda: None)
        self.holder.closed = True
        self.calls: dict[Deadline, None] = {}
        self._callbacks = CallbackThreads()
        self._census = Census()
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._is_running = self._has_complained = False
        self._wakes_at = math.inf

    def add(self, call: Deadline) -> None:
        # Listed before the waking time is read: the thread then sees the call, or we wake it.
        self.calls[call] = None
        with self._lock:
            if not self._is_running:
                thread = threading.Thread(
                    target=Context().run,
                    args=(self._run,),
                    name=f"{THREAD_PREFIX}-timeouts",
                    daemon=True,
                )
                with suppress(RuntimeError):  # Out of threads, or exiting: the call runs untimed.
                    thread.start()
                    self._is_running = True
        if self._is_running and call.due_at < self._wakes_at:
            self._wake_ups.put(None)

    def _run(self) -> None:
        while True:
            self._wakes_at = math.inf
            now = time.monotonic()
            turns = [self._review(call, now) for call in list(self.calls)]
            self._census.forget()
            self._wakes_at = min([now + _LINGER_SECONDS, *turns])
            try:
                self._wake_ups.get(timeout=max(self._wakes_at - time.monotonic(), 0))
                for _ in range(self._wake_ups.qsize()):
                    self._wake_ups.get_nowait()
            except queue.Empty:
                with self._lock:
                    if not turns and not self.calls:
                        self._is_running = False
                        return

    def _review(self, call: Deadline, now: float) -> float:
        """Returns when to come back."""
        if now < call.due_at:
            return call.due_at
        run = call.run
        if call.ladder is None:
            if not call.is_late():
                call.due_at = now + ASK_EVERY_SECONDS
                return call.due_at
            stop = Stop("timeout", None, None, "", _GRACE_SECONDS)
            ladder = Ladder(run, stop, self._census, self._callbacks, interrupt=True)
            if run.request_abort(stop) is not stop:
                self.calls.pop(call, None)
                return math.inf
            call.ladder = ladder
        try:
            again_at = call.ladder.climb(now)
        except Exception as error:
            self._complain(error)
            again_at = now + 1
        if run.closed:
            # A pool job that the call was waiting for may still need stopping.
            call.forget_at = min(call.forget_at, now + _GRACE_SECONDS)
        if call.ladder.finished or now >= call.forget_at:
            call.ladder.abandon()
            self.calls.pop(call, None)
        return again_at

    def _complain(self, error: Exception) -> None:
        if not self._has_complained:
            self._has_complained = True
            message = "Session Watchdog could not interrupt a call that is late. Please report it."
            self._callbacks.log(logging.ERROR, message, error)
