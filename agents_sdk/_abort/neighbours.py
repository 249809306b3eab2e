"""Keeps an exception that is armed in a blocked thread from costing other threads anything."""

import threading
from contextlib import suppress
from typing import Any

from agents_sdk._abort.inject import gated
from agents_sdk._abort.places import is_condition_wait
from agents_sdk._abort.stop import Stop
from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._inspect.census import Worker
from agents_sdk._inspect.frames import locals_of
from agents_sdk._state import NOWHERE, Run


def protect_pool(thread: Worker, run: Run, stop: Stop) -> None:
    """If the blocked call fails, the exception would land in the pool's handler and kill it."""
    future = thread.job and thread.job.future
    if future and "set_exception" not in vars(future):
        set_exception, may_be_shared = future.set_exception, thread.scope is NOWHERE

        def fail(error: BaseException | None) -> None:
            # Whoever else asks for the result must be able to catch what they get.
            if may_be_shared and isinstance(error, Abort):
                error = SessionAborted(
                    run.options.id, stop.reason, stop.step, stop.stuck_at, stop.incident_id
                )
            set_exception(error)

        future.set_exception = gated(fail)  # type: ignore[method-assign, assignment]


class _UncountedWaiter:
    def __init__(self, waiter: Any) -> None:
        self._waiter = waiter

    def release(self) -> None:
        self._waiter.release()
        raise RuntimeError  # `Condition.notify` then goes on to the next waiter.


def pass_wake_up_on(thread: Worker) -> None:
    """A thread that wakes only to abort must not use up a semaphore's or a queue's one wake-up."""
    top = thread.frames[-1]
    if not is_condition_wait(top):
        return
    condition, waiter = locals_of(top).get("self"), locals_of(top).get("waiter")
    if isinstance(condition, threading.Condition) and condition.acquire(False):
        try:
            waiters = vars(condition)["_waiters"]
            with suppress(ValueError):
                waiters[waiters.index(waiter)] = _UncountedWaiter(waiter)
        finally:
            condition.release()
