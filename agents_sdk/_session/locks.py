"""`acquire`: takes a lock so that an abort can end the wait, and declares the wait and the hold."""

import asyncio
import gc
import inspect
import itertools
import math
import reprlib
import time
import weakref
from collections.abc import Awaitable
from types import CoroutineType, MethodType, TracebackType
from typing import Any

from agents_sdk._abort.at_progress import attend
from agents_sdk._abort.inject import gated_method
from agents_sdk._model.run import Hold, LockFacts, Run, running_strand
from agents_sdk._session.steps import Wait

_POLL_SECONDS = 0.02

_numbers = itertools.count(1)
_facts: weakref.WeakKeyDictionary[Any, LockFacts] = weakref.WeakKeyDictionary()


class UnsizedSemaphore(LockFacts):
    """A plain semaphore forgets its size, which is the most ever seen free and held together."""

    def __init__(self, key: str, lock: Any) -> None:
        super().__init__(key, 0)
        self._lock: weakref.ref[Any] | None = weakref.ref(lock)

    def count_bare_holders(self) -> None:
        """Adds the slots that plain `with` blocks hold. It searches the heap, so it does so once.

        Such a block keeps the semaphore's bound exit method, from before it has its slot.
        """
        lock, self._lock = self._lock and self._lock(), None
        if lock is None:
            return
        bare = 0
        for each in gc.get_referrers(lock):
            if type(each) is MethodType:
                bare += getattr(each, "__name__", "") in ("__exit__", "__aexit__")
            elif type(each) is CoroutineType:
                bare -= each.cr_code is getattr(getattr(lock, "__aenter__", None), "__code__", None)
        if bare > 0:
            self.slots = max(self.slots or 0, bare + len(self.holders) + (_free_slots(lock) or 0))


def _free_slots(lock: Any) -> int | None:
    """None for a plain lock."""
    return getattr(lock, "_value", None)


def _declared_slots(lock: Any, shared: bool) -> int | None:
    if (bound := getattr(lock, "_bound_value", getattr(lock, "_initial_value", None))) is not None:
        return int(bound)
    if (most := getattr(getattr(lock, "_semlock", None), "maxvalue", None)) is not None:
        return int(most)
    if _free_slots(lock) is not None:
        return None if shared else 0
    return None if "semaphore" in type(lock).__name__.lower() else 1


def _facts_of(lock: Any, name: str, shared: bool, slots: int | None) -> LockFacts:
    slots = slots or _declared_slots(lock, shared)
    if shared:
        return LockFacts(f"shared:{name}", slots)
    try:
        if (facts := _facts.get(lock)) is None:
            key = f"{next(_numbers)}"
            facts = UnsizedSemaphore(key, lock) if slots == 0 else LockFacts(key, slots)
            facts = _facts.setdefault(lock, facts)
    except TypeError:  # It takes no weak reference.
        facts = LockFacts(f"@{id(lock)}", slots)
    changes, held, free = facts.changes, len(facts.holders), _free_slots(lock)
    if facts.slots is not None and isinstance(free, int) and changes == facts.changes:
        facts.slots = max(facts.slots, slots or 0, held + free)
    return facts


class Acquisition:
    def __init__(
        self, run: Run, lock: Any, name: str, shared: bool, timeout: float, slots: int | None
    ) -> None:
        if not (hasattr(lock, "acquire") and hasattr(lock, "release")):
            raise TypeError(
                f"acquire() got {reprlib.repr(lock)}, which has no acquire and release methods."
                " Pass a lock or a semaphore."
            )
        self._lock = lock
        self._is_async = inspect.iscoroutinefunction(lock.acquire)
        self._is_redis = hasattr(lock, "blocking_timeout")
        self._wait = Wait(run, name, timeout, math.inf)
        self._facts = self._wait.lock = _facts_of(lock, name, shared, slots)

    def __enter__(self) -> Any:
        if self._is_async:
            raise TypeError(
                f"{self._wait.name!r} is an asyncio lock. Use `async with`, not `with`."
            )
        with self._wait:
            # Short tries, since nothing can interrupt a worker thread's wait for a lock.
            while not self._try(_POLL_SECONDS):
                self._check_abort()
            self._hold()
        return self._lock

    async def __aenter__(self) -> Any:
        with self._wait:
            if not self._is_async:
                while not self._try(0):
                    await asyncio.sleep(_POLL_SECONDS / 4)
            elif self._is_redis:
                while not await self._lock.acquire(blocking=True):
                    await asyncio.sleep(_POLL_SECONDS)
            else:
                await self._lock.acquire()
            self._hold()
        return self._lock

    def _try(self, seconds: float) -> bool:
        if self._is_redis:
            if self._lock.acquire(blocking=False):
                return True
            time.sleep(seconds and self._lock.sleep)
            return False
        return bool(self._lock.acquire(True, seconds) if seconds else self._lock.acquire(False))

    def _check_abort(self) -> None:
        for run in self._wait.run.lineage():
            if run.stop is not None:
                attend(run, asks_to_work=True)

    def _hold(self) -> None:
        run = self._wait.run
        self._held = hold = Hold(self._facts, running_strand())
        self._facts.changes += 1
        self._facts.holders[hold] = None
        if not run.closed:
            run.holds[hold] = None

    def _release(self) -> Any:
        run, hold = self._wait.run, self._held
        run.holds.pop(hold, None)
        self._facts.holders.pop(hold, None)
        self._facts.changes += 1
        if run.is_in_graph:
            run.mark_urgent()
        return self._lock.release()

    @gated_method
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._release()

    @gated_method
    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> Awaitable[None]:
        return _finish(self._release())


async def _finish(released: object) -> None:
    if inspect.isawaitable(released):
        await released
