"""Raises the abort in another thread, and keeps it from landing on the way out of a block."""

import os
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, TypeVar

from agents_sdk._errors import Abort
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import Run, Scope
from agents_sdk._model.strands import Strand
from agents_sdk._runtime import injection
from agents_sdk._runtime.frames import collector_paused
from agents_sdk._runtime.greenlets import native_thread

_F = TypeVar("_F", bound=Callable[..., Any])

armed: dict[int, tuple[Stop, Strand]] = {}
"""The threads that have yet to get their exception, because they are blocked."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=armed.clear)


class InjectedAbort(Abort):
    def __init__(self) -> None:
        self.meant_for = armed.pop(native_thread(), None)


def arm(thread: Worker, run: Run, stop: Stop, strand: Strand, block: Scope | None) -> bool:
    """Arms the abort if the thread is still exactly where it was seen, and `block` is open."""
    ident, top, instruction = thread.thread, thread.frames[-1], thread.instruction
    entry, now = (stop, strand), run.clock()
    done, is_root = False, block is run.root
    injection.drop_own_hooks()
    with collector_paused():
        # Nothing from this fetch to the injection checks for a switch of threads: there is no call
        # in the bytecode between them.
        for tops in injection.readings_of_frames():
            if (
                ident in tops
                and tops[ident] is top
                and top.f_lasti == instruction
                and not run.abort.shields
                and (block is None or not (block.closed or (is_root and run.block.has_left)))
            ):
                armed[ident] = entry
                stop.told[strand] = now
                done = True
                injection.raise_in_thread(ident, InjectedAbort)
            break
    if done:
        injection.leave_slow_path()
    return done


def _deliver_again(absorbed: InjectedAbort) -> None:
    if absorbed.meant_for:
        stop, strand = absorbed.meant_for
        stop.told.pop(strand, None)


class gated_method(Generic[_F]):
    """An `__exit__` that still runs if an injected abort is pending as it is called."""

    def __init__(self, method: _F) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self._method
        method = MethodType(self._method, instance)
        return injection.behind_gate(method, InjectedAbort, _deliver_again)
