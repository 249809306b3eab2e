"""What `threading` knows of its threads, conditions and semaphores, and does not tell."""

import gc
import sys
import threading
from collections import deque
from types import AsyncGeneratorType, CoroutineType, GeneratorType, MethodType
from typing import Any

from agents_sdk._runtime import bytecode, frames


def thread_object(ident: int) -> threading.Thread | None:
    # `threading.enumerate` takes a lock, which a hung thread may hold.
    thread: threading.Thread | None = threading._active.get(ident)  # type: ignore[attr-defined]
    return thread


def ident_of(thread: threading.Thread) -> int | None:
    """It may be caught in its constructor, where `ident` raises."""
    return thread.ident if getattr(thread, "_initialized", True) else None


def module_run_by(thread: threading.Thread) -> str:
    """That of its target, or else of its class."""
    return str(getattr(getattr(thread, "_target", None) or type(thread), "__module__", ""))


def waiters_of(condition: threading.Condition) -> deque[Any]:
    """The private lock of each thread that waits. Change it only while you hold the condition."""
    waiters: deque[Any] = vars(condition)["_waiters"]
    return waiters


def free_slots(lock: Any) -> int | None:
    """Of a semaphore of `threading` or asyncio. None for anything else."""
    return getattr(lock, "_value", None)


def most_slots(lock: Any) -> int | None:
    """Of a semaphore that is bounded, or is `multiprocessing`'s."""
    bound = getattr(lock, "_bound_value", getattr(lock, "_initial_value", None))
    most = getattr(getattr(lock, "_semlock", None), "maxvalue", None) if bound is None else bound
    return None if most is None else int(most)


def with_blocks_holding(lock: Any) -> int:
    """It searches the heap: such a block keeps the lock's bound exit method from its start."""
    if sys.version_info >= (3, 14):
        return _with_blocks_naming(lock)
    count = 0
    for each in gc.get_referrers(lock):
        if type(each) is MethodType:
            count += getattr(each, "__name__", "") in ("__exit__", "__aexit__")
        elif type(each) is CoroutineType:  # This one still waits for its slot.
            count -= each.cr_code is getattr(getattr(lock, "__aenter__", None), "__code__", None)
    return count


def _with_blocks_naming(lock: Any) -> int:
    """From Python 3.14 no method is bound, so the frames are asked which blocks they are in."""
    places = {each for stack in frames.thread_stacks().values() for each in stack}
    for each in gc.get_referrers(lock):
        if isinstance(each, CoroutineType | GeneratorType | AsyncGeneratorType):
            names = "cr_frame", "gi_frame", "ag_frame"
            places.update(filter(None, (getattr(each, name, None) for name in names)))
    return sum(
        any(each is lock for each in bytecode.values_in(statement, frame, frame.f_locals))
        for frame in places
        for statement in bytecode.with_statements_around(frame.f_code, frame.f_lasti)
    )
