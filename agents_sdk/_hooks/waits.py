"""Waits that nothing can break from outside a worker thread. In a session they can be ended."""

import functools
import os
import threading
import time
from typing import Any

from agents_sdk._hooks.children import by_pid
from agents_sdk._model.owner import calling_owner, is_outside
from agents_sdk._runtime.call_site import Wait, invoke, pause, retry
from agents_sdk._runtime.patches import Function

# An abort may as well wait for a sleep that is shorter than this.
_SLEEP_SECONDS_MIN = 0.1
_LOOK_EVERY_SECONDS = 0.05
_REAP_EVERY_SECONDS = 0.005


def _is_in_session() -> bool:
    return not is_outside() and bool(calling_owner()[1])


def sleep(original: Function) -> Function:
    @functools.wraps(original)
    def hooked(seconds: Any, /) -> None:
        is_long = isinstance(seconds, int | float) and seconds > _SLEEP_SECONDS_MIN
        if is_long and seconds < threading.TIMEOUT_MAX and _is_in_session():
            pause(Wait(), seconds)
        else:
            invoke(original, (seconds,), {})

    return hooked


def join(original: Function) -> Function:
    @functools.wraps(original)
    def hooked(self: threading.Thread, timeout: float | None = None) -> None:
        if not (timeout is None or isinstance(timeout, int | float)) or not _is_in_session():
            invoke(original, (self, timeout), {})
            return
        until = time.monotonic() + (threading.TIMEOUT_MAX if timeout is None else timeout)

        def is_over() -> bool:
            left = until - time.monotonic()
            original(self, min(left, _LOOK_EVERY_SECONDS))
            return left <= _LOOK_EVERY_SECONDS or not self.is_alive()

        retry(wait := Wait(self), is_over, 0)
        pause(wait, 0)  # The thread may have ended only because the same abort stopped it.

    return hooked


def waitpid(original: Function) -> Function:
    @functools.wraps(original)
    def hooked(pid: int, options: int, /) -> Any:
        if options & os.WNOHANG or not _is_in_session():
            return invoke(original, (pid, options), {})
        if options == 0 and hasattr(os, "waitid") and _is_own(pid):
            # An abort ends this child, and is raised before its exit code could be read and lost.
            try:
                invoke(os.waitid, (os.P_PID, pid, os.WEXITED | os.WNOWAIT), {})
            except ChildProcessError:
                # The abort may have collected it. Python checks for one only as a call returns.
                invoke(int, (), {})
                raise
            return original(pid, options)
        status = 0, 0

        def is_over() -> bool:
            nonlocal status
            status = original(pid, options | os.WNOHANG)
            return bool(status[0])

        retry(Wait(), is_over, _REAP_EVERY_SECONDS)
        return status

    return hooked


def _is_own(pid: int) -> bool:
    child = by_pid.get(pid)
    return child is not None and set(calling_owner()[1]) <= set(child.runs)
