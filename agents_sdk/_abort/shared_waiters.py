"""Wakes a thread that waits on a private lock, at no cost to others who wait for the same thing."""

import threading
from collections.abc import Callable

from agents_sdk._inspect.worker import Worker
from agents_sdk._runtime import call_site
from agents_sdk._runtime.frames import locals_of
from agents_sdk._runtime.threads import waiters_of


def hooked_wait(thread: Worker) -> call_site.Wait | None:
    """The sleep or join that the thread is in, if that went through one of the SDK's hooks."""
    for frame in reversed(thread.frames[-6:]):
        if frame.f_code in (call_site.pause.__code__, call_site.retry.__code__):
            wait = locals_of(frame).get("wait")
            return wait if isinstance(wait, call_site.Wait) else None
    return None


def wake_from_condition(thread: Worker, arm: Callable[[], bool]) -> None:
    """For `Condition.wait`, and so for events, queues, futures and semaphores.

    The thread leaves the line of waiters, so it cannot use up a wake-up that another needs.
    """
    names = locals_of(thread.frames[-1])
    condition, waiter = names.get("self"), names.get("waiter")
    if isinstance(condition, threading.Condition) and waiter and condition.acquire(False):
        try:
            waiters = waiters_of(condition)
            # One that has been notified already is about to move on by itself.
            if waiter in waiters and arm():
                waiters.remove(waiter)
                waiter.release()
        finally:
            condition.release()
