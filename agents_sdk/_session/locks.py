"""`acquire`: takes a lock so that an abort can end the wait, and declares the wait and the hold."""

import asyncio
import inspect
import itertools
import math
import reprlib
import time
import weakref
from collections.abc import Awaitable
from types import TracebackType
from typing import Any

from agents_sdk._abort.at_progress import check_aborts
from agents_sdk._abort.inject import gated_method
from agents_sdk._model.limits import Hold, LockFacts
from agents_sdk._model.run import Run
from agents_sdk._model.strands import running_strand
from agents_sdk._runtime.threads import free_slots, most_slots, with_blocks_holding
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
        """Adds the slots that plain `with` blocks hold. That is slow, so it is done once."""
        lock, self._lock = self._lock and self._lock(), None
        bare = 0 if lock is None else with_blocks_holding(lock)
        if bare > 0:
            self.slots = max(self.slots or 0, bare + len(self.holders) + (free_slots(lock) or 0))


def _declared_slots(lock: Any, shared: bool) -> int | None:
    if (most := most_slots(lock)) is not None:
        return most
    if free_slots(lock) is not None:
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
    changes, held, free = facts.changes, len(facts.holders), free_slots(lock)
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
            # Short tries, since nothing can interrupt a worker thread's wait for a bare lock.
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
        check_aborts(self._wait.run)

    def _hold(self) -> None:
        run = self._wait.run
        self._held = hold = Hold(self._facts, running_strand())
        self._facts.changes += 1
        self._facts.holders[hold] = None
        if not run.closed:
            run.limits.hold(hold)

    def _release(self) -> Any:
        run, hold = self._wait.run, self._held
        run.limits.release(hold)
        self._facts.holders.pop(hold, None)
        self._facts.changes += 1
        if run.limits.is_in_graph:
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
