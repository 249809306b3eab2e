"""What `threading` knows of its threads, conditions and semaphores, and does not tell."""

import gc
import threading
from collections import deque
from types import CoroutineType, MethodType
from typing import Any


def thread_object(ident: int) -> threading.Thread | None:
    # `threading.enumerate` takes a lock, which a hung thread may hold.
    thread: threading.Thread | None = threading._active.get(ident)  # type: ignore[attr-defined]
    return thread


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
    count = 0
    for each in gc.get_referrers(lock):
        if type(each) is MethodType:
            count += getattr(each, "__name__", "") in ("__exit__", "__aexit__")
        elif type(each) is CoroutineType:  # This one still waits for its slot.
            count -= each.cr_code is getattr(getattr(lock, "__aenter__", None), "__code__", None)
    return count
