"""Raises the abort in another thread, and keeps it from landing on the way out of a block.

Python delivers an injected exception at the thread's next check, which comes after a call, at a
loop's end, or as a function starts. Both halves of this file rest on that.
"""

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

from agents_sdk._abort.at_progress import Stop
from agents_sdk._errors import Abort
from agents_sdk._runtime.frames import collector_paused
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.run import Run, Scope, Strand
from agents_sdk._runtime.greenlets import native_thread

_F = TypeVar("_F", bound=Callable[..., Any])

# A prototype of our own leaves alone the `argtypes` that the host may have set on the shared one.
_set_async_exception = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)

armed: dict[int, tuple[Stop, Strand]] = {}
"""The threads that have yet to get their exception, because they are blocked."""


class InjectedAbort(Abort):
    def __init__(self) -> None:
        self.meant_for = armed.pop(native_thread(), None)


class _Flush(BaseException):
    pass


def arm(thread: Worker, run: Run, stop: Stop, strand: Strand, block: Scope | None) -> bool:
    """Arms the abort if the thread is still exactly where it was seen, and `block` is open."""
    ident, top, instruction = thread.thread, thread.frames[-1], thread.instruction
    entry, now = (stop, strand), run.clock()
    done, is_root = False, block is run.root
    with collector_paused():
        # Nothing from this fetch to the injection checks for a switch of threads: there is no call
        # in the bytecode between them, and `iter` makes the fetch without one.
        for tops in iter(sys._current_frames, None):
            if (
                ident in tops
                and tops[ident] is top
                and top.f_lasti == instruction
                and not run.shields
                and (block is None or not (block.closed or (is_root and run.has_left)))
            ):
                armed[ident] = entry
                stop.told[strand] = now
                done = True
                _set_async_exception(ident, InjectedAbort)
            break
    if done and sys.version_info < (3, 13):
        # Until some thread takes an injected exception, every thread runs on a slow path.
        with suppress(_Flush):
            _set_async_exception(native_thread(), _Flush)
    return done


class _Gate(itertools.chain):  # type: ignore[type-arg]
    """Calling it resumes a generator and then calls what that yields, all from C."""

    __call__ = property(next)


def _absorbing(then: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    while True:
        try:
            while True:
                yield then
        except InjectedAbort as absorbed:
            if absorbed.meant_for:
                stop, strand = absorbed.meant_for
                stop.told.pop(strand, None)


def gated(function: _F) -> _F:
    """`function`, made safe to call while an injected exception is pending.

    When a blocked call fails, the next check is at the first instruction of `__exit__`, where no
    `try` can cover it and the block would never close. A suspended generator takes it inside one.
    """
    gate = _Gate(_absorbing(function))
    next(gate)
    return cast(_F, gate)


class gated_method(Generic[_F]):
    """For `__exit__`, which a `with` statement looks up as it enters the block."""

    def __init__(self, method: _F) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        if instance is None:
            return self._method
        return gated(functools.partial(self._method, instance))
