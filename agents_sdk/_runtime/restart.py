"""Makes one thread's system call return, without harm to what it was waiting on.

Python repeats a call that a signal interrupts. So for a moment the call's descriptors lead to a
stand-in that is always ready, and a signal makes the kernel look at them again. The GIL is held
throughout, so no Python code ever sees the stand-in.
"""

import ctypes
import operator
import os
import platform
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

# Room for any platform's `struct sigaction`.
_ACTION_BYTES = 512
_TGKILL = 234 if platform.machine() == "x86_64" else 131
# Functions of a `PyDLL` keep the GIL.
_libc = ctypes.PyDLL(None) if sys.platform == "linux" else None


def restart(
    thread: int,
    descriptors: Sequence[int],
    stand_in: int,
    seconds: float,
    is_still_blocked: Callable[[], bool],
) -> None:
    """`seconds` is the time that the thread has to wake. If it misses that, nothing has changed."""
    assert _libc is not None
    number, action = int(signal.SIGURG), ctypes.create_string_buffer(_ACTION_BYTES)
    swaps: list[Callable[[], object]] = []
    restores: list[Callable[[], object]] = []
    with ExitStack() as copies:
        for descriptor in descriptors:
            copies.callback(os.close, copy := os.dup(descriptor))
            flags = 0 if os.get_inheritable(descriptor) else os.O_CLOEXEC
            swaps.append(partial(_libc.dup3, stand_in, descriptor, flags))
            restores.append(partial(_libc.dup3, copy, descriptor, flags))
        steps: list[Any] = [
            partial(_libc.sigaction, number, None, action),
            # C's `signal` asks for calls to be restarted, and `getpid` is a handler with no effect.
            partial(_libc.signal, number, _libc.getpid),
            *swaps,
            partial(_libc.syscall, _TGKILL, os.getpid(), thread, number),
            partial(_libc.usleep, int(seconds * 1e6)),
            *restores,
            partial(_libc.sigaction, number, action, None),
        ]
        if is_still_blocked():
            # No bytecode runs between the steps, so no other thread can take the GIL.
            list(map(operator.methodcaller("__call__"), steps))
