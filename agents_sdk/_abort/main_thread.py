"""Raises the abort in the main thread from a signal handler, which also breaks a blocked call."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from agents_sdk._errors import Abort
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Strand, running_strand
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._runtime.safe_points import may_interrupt

# Ignored by default, so one that comes late, or after an `exec`, harms nothing.
SIGNAL = getattr(signal, "SIGURG", None)


class Request(NamedTuple):
    run: Run
    strand: Strand
    parked_in: FrameType | None
    is_finalizer_stuck: bool


_requests: dict[Stop, Request] = {}

listeners: list[Callable[[FrameType], None]] = []
"""Called by the handler, in case the signal came from a supervisor. They may raise the abort."""


def _handle(signum: int, frame: FrameType | None) -> None:
    # The handler runs in the target thread, so what it checks cannot change before it raises.
    for stop, (run, strand, parked_in, is_finalizer_stuck) in list(_requests.items()):
        now = run.clock()
        if (
            frame is not None
            and strand in (running_strand(), running_thread())
            and run.is_in_block
            and not (run.abort.shields or run.suspended)
            and stop.due(strand, now)
            and may_interrupt(frame, frame is parked_in, is_finalizer_stuck)
        ):
            stop.told[strand] = now
            raise Abort
    if frame is not None:
        for listener in list(listeners):
            listener(frame)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def take_signal() -> None:
    if SIGNAL and _in_main_thread() and signal.getsignal(SIGNAL) == signal.SIG_DFL:
        signal.signal(SIGNAL, _handle)


def return_signal() -> None:
    if SIGNAL and _in_main_thread() and signal.getsignal(SIGNAL) is _handle:
        signal.signal(SIGNAL, signal.SIG_DFL)


def can_signal(ident: int) -> bool:
    return bool(
        SIGNAL and ident == threading.main_thread().ident and signal.getsignal(SIGNAL) is _handle
    )


def interrupt(ident: int, stop: Stop, request: Request) -> None:
    assert SIGNAL is not None
    _requests[stop] = request
    signal.pthread_kill(ident, SIGNAL)


def withdraw(stop: Stop) -> None:
    _requests.pop(stop, None)
