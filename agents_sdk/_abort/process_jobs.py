"""Stops a job in a process pool's worker, and leaves the worker and its pool alive.

The parent does not know which worker has the job. So it leaves a note under the job's token and
signals them all, and only the worker that finds a note for its own job raises.
"""

import json
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from agents_sdk._abort import main_thread
from agents_sdk._abort.safe_points import may_interrupt
from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._runtime import processes
from agents_sdk._runtime.call_site import invoke
from agents_sdk._runtime.pools import worker_pids

_CLEANUP_SECONDS = 2.0


def _note(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"session-watchdog-job-{token}")


def run_job(token: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs in the worker."""
    older = set(processes.children_of_thread())
    raised_at, seen_in = -_CLEANUP_SECONDS, None

    def listen(frame: FrameType) -> None:
        nonlocal raised_at, seen_in
        parked, seen_in = frame is seen_in, frame
        is_due = time.monotonic() >= raised_at + _CLEANUP_SECONDS
        if is_due and may_interrupt(frame, parked) and _note(token).exists():
            raised_at = time.monotonic()
            _kill(set(processes.children_of_thread()) - older)
            raise Abort

    main_thread.take_signal()
    main_thread.listeners.append(listen)
    try:
        if _note(token).exists():
            raise Abort
        return invoke(function, args, kwargs)
    except Abort:
        raise SessionAborted(*json.loads(_note(token).read_bytes())) from None
    finally:
        main_thread.listeners.remove(listen)


def _kill(pids: set[int]) -> None:
    below = processes.below(pids, processes.everyone()) if pids else []
    for pid in (*pids, *(each.pid for each in below)):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def interrupt(token: str, executor: object, error: SessionAborted) -> None:
    with suppress(OSError), open(_note(token), "x", opener=_private) as note:
        json.dump(error.args, note)
    for pid in worker_pids(executor) if main_thread.SIGNAL else ():
        with suppress(OSError):
            os.kill(pid, signal.SIGURG)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def withdraw(token: str) -> None:
    with suppress(OSError):
        _note(token).unlink()
