"""Raises an exception in another thread.

Python delivers it at that thread's next check, which comes after a call, at a loop's end, or as a
function starts.
"""

import ctypes
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from agents_sdk._runtime.greenlets import native_thread

_E = TypeVar("_E", bound=BaseException)

# A prototype of our own leaves alone the `argtypes` that the host may have set on the shared one.
raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


def readings_of_frames() -> Iterator[dict[int, Any]]:
    """Each thread's top frame. A `for` fetches it with no check for a switch of threads after."""
    return iter(sys._current_frames, None)


_set_hooks = [
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)((name, ctypes.pythonapi))
    for name in ("PyEval_SetTrace", "PyEval_SetProfile")
]


def drop_own_hooks() -> None:
    """For the SDK's thread, before it injects. On the slow path of Python 3.11, a thread with a
    trace or profile hook spins at the start of its next function."""
    if sys.version_info < (3, 12):
        for set_hook in _set_hooks:  # Not `sys.settrace`, which a debugger warns of.
            set_hook(None, None)


class _Flush(BaseException):
    pass


def leave_slow_path() -> None:
    """Before Python 3.13, every thread is slow until some thread takes an injected exception."""
    if sys.version_info < (3, 13):
        with suppress(_Flush):
            raise_in_thread(native_thread(), _Flush)


class _Gate(itertools.chain):  # type: ignore[type-arg]
    """Calling it runs a generator to its end and then calls the next item, all from C."""

    __slots__ = ("function",)
    __call__ = property(next)
    function: Callable[..., Any]


def _absorbing(kind: type[_E], absorbed: Callable[[_E], None]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        absorbed(error)


def object_behind(gate: object) -> object:
    """If it is a gate before a bound method, that method's object."""
    return getattr(gate.function, "__self__", None) if type(gate) is _Gate else None


def behind_gate(
    function: Callable[..., Any], kind: type[_E], absorbed: Callable[[_E], None]
) -> Any:
    """`function`, made safe to call once while an injected exception of this kind is pending.

    When a blocked call fails, the next check is at the first instruction of `__exit__`, where no
    `try` can cover it and the block would never close. A suspended generator takes it inside one.
    """
    gate = _Gate(_absorbing(kind, absorbed), itertools.repeat(function))
    gate.function = function
    next(gate)
    return gate
