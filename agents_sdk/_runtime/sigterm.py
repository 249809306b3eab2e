"""Delays SIGTERM's default action for a moment, without ever depending on Python to carry it out.

A Python handler alone would keep alive a process whose main thread is stuck in C. So the signal
first reaches `faulthandler`, whose handler is written in C and writes to a socket. That wakes a
thread which runs only the C library, needs no GIL, and ends the process a second later.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import faulthandler
import os
import platform
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

DELAY_SECONDS_MAX = 1
NUMBER = int(signal.SIGTERM)
DEFAULT = int(signal.SIG_DFL)
MODULE = _signal
"""`signal.signal` and `signal.getsignal` look their functions up here at each call."""

# As partials, since the hooks replace these functions under every name that a module has for them.
handler: Callable[[int], Any] = partial(_signal.getsignal)
set_handler: Callable[[int, Any], Any] = partial(_signal.signal)
if sys.platform != "win32":
    _register, _unregister = partial(faulthandler.register), partial(faulthandler.unregister)

# Room for any platform's `struct sigaction`, `sem_t` and `ucontext_t`.
_STRUCT_BYTES = 8192
_STACK_BYTES = 64 << 10
_libc: Any = ctypes.PyDLL(None) if os.name == "posix" else None
_CAN_DELAY = (
    sys.platform == "linux"
    and sys.maxsize > 1 << 32
    and platform.machine() in ("x86_64", "aarch64")
    and hasattr(_libc, "makecontext")
)


class _Context(ctypes.Structure):
    """The start of glibc's `ucontext_t`."""

    _fields_ = [
        (name, ctypes.c_ulong) for name in ("flags", "link", "stack", "stack_flags", "stack_size")
    ]


class _Killer:
    """The thread without Python. A process starts one at most, and it sleeps until a SIGTERM."""

    def __init__(self) -> None:
        # Datagrams, so that closing one end never wakes the other.
        ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.writer, self.reader = (each.detach() for each in ends)
        os.set_blocking(self.writer, False)
        os.set_blocking(self.reader, True)
        received = _allocate(_STRUCT_BYTES)
        self.received = ctypes.c_ubyte.from_address(received)
        _run_in_c_thread(
            ("recv", self.reader, received, 1, 0),
            # As a semaphore's count, the byte lets us pass. After a failed read it is still 0.
            ("sem_wait", received),
            ("sleep", DELAY_SECONDS_MAX),
            ("signal", NUMBER, DEFAULT),
            ("kill", os.getpid(), NUMBER),
            ("pause",),
        )


_killer: _Killer | None = None
_delaying_handler: int | None = None
"""The address of `faulthandler`'s handler, while the default action is delayed."""


def _allocate(size: int) -> int:
    """Never freed, since the thread outlives the interpreter."""
    _libc.calloc.restype = ctypes.c_void_p
    if not (address := _libc.calloc(1, size)):
        raise MemoryError
    return int(address)


def _run_in_c_thread(*calls: tuple[Any, ...]) -> None:
    """Each call gets a context, which goes on to the next when the call returns."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        following = 0
        for name, *arguments in reversed(calls):
            context = _Context.from_address(address := _allocate(_STRUCT_BYTES))
            _libc.getcontext(ctypes.byref(context))
            context.link, following = following, address
            context.stack, context.stack_size = _allocate(_STACK_BYTES), _STACK_BYTES
            words = map(ctypes.c_ulong, arguments)
            _libc.makecontext(ctypes.byref(context), getattr(_libc, name), len(arguments), *words)
        thread, first = ctypes.c_ulong(), ctypes.c_void_p(following)
        if error := _libc.pthread_create(ctypes.byref(thread), None, _libc.setcontext, first):
            raise OSError(error, os.strerror(error))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def may_set_handlers() -> bool:
    """Only the main thread may, and under gevent `threading` no longer knows which that is."""
    try:
        set_handler(signal.SIGKILL, DEFAULT)  # This changes nothing. Which error it gives tells.
    except (OSError, ValueError) as error:
        return isinstance(error, OSError)
    return True


def _action(number: int) -> Any:
    action = ctypes.create_string_buffer(_STRUCT_BYTES)
    _libc.sigaction(number, None, action)
    return action


def _c_handler() -> int | None:
    return ctypes.c_void_p.from_buffer(_action(NUMBER)).value


@contextmanager
def keeping_later_handler() -> Iterator[None]:
    """C code, such as gevent's loop, may have set a handler over ours without Python's knowing."""
    is_replaced = _delaying_handler is not None and _c_handler() != _delaying_handler
    action = _action(NUMBER) if is_replaced else None
    try:
        yield
    finally:
        if action is not None:
            _libc.sigaction(NUMBER, action, None)


def replace_handler(number: int, new: object) -> None:
    """Changes only what Python calls. `signal.signal` would also undo a `siginterrupt`."""
    action = _action(number)
    set_handler(number, new)
    _libc.sigaction(number, action, None)


def can_delay_default() -> bool:
    """Process 1 of a container ignores a signal that has no handler, and must go on doing so."""
    if not _CAN_DELAY or os.getpid() == 1:
        return False
    return not _c_handler()


def delay_default(last_words: object | None) -> None:
    """`last_words` is a handler that calls `die`. Only the main thread can give one."""
    global _killer, _delaying_handler
    _killer = _killer or _Killer()
    # If an earlier delay was replaced unseen, `faulthandler` would not set its handler again.
    with keeping_later_handler():
        end_delay()
    if last_words is not None:
        set_handler(NUMBER, last_words)
    _register(NUMBER, _killer.writer, all_threads=False, chain=last_words is not None)
    _delaying_handler = _c_handler()


def end_delay() -> None:
    global _delaying_handler
    if _delaying_handler is not None:
        _delaying_handler = None
        _unregister(NUMBER)


def is_dying() -> bool:
    """Whether a SIGTERM is being delayed. It makes no system call."""
    return _killer is not None and _killer.received.value != 0


def die() -> None:
    """Takes the default action now, from any thread."""
    _libc.signal(NUMBER, None)
    _libc.kill(os.getpid(), NUMBER)


def forget_parent_process() -> None:
    """The socket still leads to the parent's thread, which would end the parent."""
    global _killer
    end_delay()
    if _killer is not None:
        killer, _killer = _killer, None
        os.close(killer.reader)
        os.close(killer.writer)
