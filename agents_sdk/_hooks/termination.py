"""Notices that the process is told to stop, and that it is about to end for that reason.

The host goes on seeing and setting its own handler for SIGTERM, and ends as it would have.
"""

import math
import os
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from types import FrameType
from typing import Any, Protocol

from agents_sdk._runtime import sigterm
from agents_sdk._runtime.frames import frame_at, module_of, stack
from agents_sdk._runtime.patches import Function

# Celery and gunicorn also stop workers with SIGQUIT. It counts only if its handler exits, or
# puts the default action back.
_NUMBERS = (sigterm.NUMBER, int(signal.SIGQUIT)) if os.name == "posix" else ()


class Listener(Protocol):
    """Its methods may be called in a signal's handler, so they never wait."""

    def told_to_stop(self, grace: float) -> None:
        """`grace` is how soon the host's own server may kill the process."""

    def ending(self) -> bool:
        """Returns False if it was caught in the middle of a write, and should be asked again."""


@dataclass(frozen=True)
class _Handler:
    hosts: Any
    """What the host has set: a function, or the default action."""
    grace: float = math.inf

    def __call__(self, number: int, frame: FrameType | None) -> object:
        if not callable(self.hosts):
            _end_process()
            return None
        if number == sigterm.NUMBER:
            _say_told(self.grace)
        try:
            return self.hosts(number, frame)
        except SystemExit:
            _say_told(self.grace)
            raise


_listeners: list[Listener] = []
_blocked_for_fork: set[int] = set()


def listen(listener: Listener) -> None:
    _listeners.append(listener)
    for number in _NUMBERS:
        _take(number)


def stop_listening(listener: Listener) -> None:
    with suppress(ValueError):
        _listeners.remove(listener)
        if not _listeners:
            _give_back_default()


def give_back_all() -> None:
    """As the hooks are taken out."""
    for number in _NUMBERS:
        _give_back(number)


def end_if_dying() -> None:
    """From the keeper, since the main thread may be in a call that runs no handler."""
    if sigterm.is_dying():
        _end_process()


def _end_process() -> None:
    _say_told(math.inf)
    if _say_ending():
        sigterm.die()


def _say_told(grace: float) -> None:
    for listener in list(_listeners):
        listener.told_to_stop(grace)


def _say_ending() -> bool:
    answers = [listener.ending() for listener in list(_listeners)]
    return all(answers)


def _take(number: int) -> None:
    """A handler is wrapped ahead of need, since a keeper may start on a thread that cannot."""
    hosts, is_main = sigterm.handler(number), sigterm.may_set_handlers()
    is_default = number == sigterm.NUMBER and hosts == sigterm.DEFAULT
    with suppress(OSError):  # Out of descriptors or threads. A stop then looks like a crash.
        if callable(hosts) and is_main and not isinstance(hosts, _Handler):
            sigterm.replace_handler(number, _Handler(hosts, _gunicorns_grace()))
        elif is_default and _listeners and sigterm.can_delay_default():
            sigterm.delay_default(_Handler(hosts) if is_main else None)


def _give_back(number: int) -> None:
    if number == sigterm.NUMBER:
        _give_back_default()
    # From another thread, ours stays and goes on calling the host's.
    if isinstance(ours := sigterm.handler(number), _Handler) and sigterm.may_set_handlers():
        sigterm.replace_handler(number, ours.hosts)


def _give_back_default() -> None:
    with sigterm.keeping_later_handler():
        if not _has_default():
            sigterm.end_delay()
        elif sigterm.may_set_handlers():
            sigterm.end_delay()
            sigterm.set_handler(sigterm.NUMBER, sigterm.DEFAULT)


def _has_default() -> bool:
    """Whether our handler stands in for the default action."""
    ours = sigterm.handler(sigterm.NUMBER)
    return isinstance(ours, _Handler) and not callable(ours.hosts)


def _gunicorns_grace() -> float:
    """gunicorn ends a worker that is still busy with SIGKILL. A worker runs on its stack."""
    frame: FrameType | None = frame_at()
    while frame is not None and module_of(frame) != "gunicorn.arbiter":
        frame = frame.f_back
    settings = getattr(frame and frame.f_locals.get("self"), "cfg", None)
    return getattr(settings, "graceful_timeout", math.inf)


def _is_handling(number: int) -> bool:
    ours = (each for each in stack(frame_at()) if each.f_code is _Handler.__call__.__code__)
    return any(each.f_locals["number"] == number for each in ours)


def set_signal(original: Function) -> Function:
    @wraps(original)
    def set_signal(number: int, handler: object, /) -> object:
        if number not in _NUMBERS or not sigterm.may_set_handlers():
            return original(number, handler)
        if number != sigterm.NUMBER and handler == sigterm.DEFAULT and _is_handling(number):
            _say_told(0)  # The next one kills without a delay, and Celery sends it at once.
        _give_back(number)
        try:
            return original(number, handler)
        finally:
            _take(number)

    return set_signal


def get_signal(original: Function) -> Function:
    @wraps(original)
    def get_signal(number: int, /) -> object:
        handler = original(number)
        return handler.hosts if isinstance(handler, _Handler) else handler

    return get_signal


def set_dump(original: Function) -> Function:
    """`faulthandler` has one entry for each signal, and the host's comes first."""

    @wraps(original)
    def set_dump(signum: int, *args: Any, **kwargs: Any) -> object:
        if signum != sigterm.NUMBER:
            return original(signum, *args, **kwargs)
        _give_back_default()
        try:
            return original(signum, *args, **kwargs)
        finally:
            _take(signum)

    return set_dump


def exit_at_once(original: Function) -> Function:
    @wraps(original)
    def exit_at_once(status: int) -> None:
        try:
            _say_ending()
        finally:
            original(status)

    return exit_at_once


def _before_fork() -> None:
    """Until the child has dropped our handler, a SIGTERM to it would pass for the parent's."""
    if _listeners or _has_default():
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        if signal.SIGTERM not in before:
            _blocked_for_fork.add(threading.get_ident())


def _after_fork() -> None:
    if threading.get_ident() in _blocked_for_fork:
        _blocked_for_fork.discard(threading.get_ident())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


def _after_fork_in_child() -> None:
    try:
        _listeners.clear()
        with sigterm.keeping_later_handler():
            with suppress(OSError):
                sigterm.forget_parent_process()
            _give_back_default()
    finally:
        _after_fork()
        _blocked_for_fork.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
