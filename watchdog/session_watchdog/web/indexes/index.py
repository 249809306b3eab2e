"""When an index is read again: only when asked for, and never so often that it burdens Redis."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from agents_sdk.wire import Json
from session_watchdog.store.client import Namespace

# Fewer than a command reads at once: this goes on beside the scan for as long as someone looks.
PAGE_ROWS = 100
SEARCHED_CHARACTERS_MAX = 2_000
_REST_FACTOR = 3
_PATIENCE_SECONDS = 0.5
_UNUSED_SECONDS_MAX = 600

_Key = TypeVar("_Key")
_Row = TypeVar("_Row")


class Index(ABC, Generic[_Key, _Row]):
    is_incremental = False
    """If so, a long first sweep is no reason to rest."""

    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.rows: dict[_Key, _Row] = {}
        self.unreadable = 0
        self._sweep: asyncio.Task[None] | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._began_at = -math.inf
        """Of the last sweep that was finished."""
        self._took = 0.0

    @abstractmethod
    async def sweep(self) -> None:
        """Brings `rows` up to date. They are in use meanwhile."""

    def clear(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        self.rows, self.unreadable, self._began_at, self._took = {}, 0, -math.inf, 0.0

    async def refresh(self, patience: float = _PATIENCE_SECONDS) -> None:
        """A small namespace is read afresh. A large one answers from what has been read so far."""
        if self._expiry is not None:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(_UNUSED_SECONDS_MAX, self.clear)
        is_quick = self._took < _PATIENCE_SECONDS / 5
        is_rested = time.monotonic() >= self._began_at + self._took * (1 + _REST_FACTOR)
        if self._sweep is None or self._sweep.done():
            if not (is_quick or is_rested):
                return
            self._sweep = asyncio.create_task(self._timed_sweep())
            # If it fails with nobody waiting, the next request meets the same error for itself.
            self._sweep.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._took < _PATIENCE_SECONDS:
            for done in (await asyncio.wait([self._sweep], timeout=patience))[0]:
                done.result()

    async def _timed_sweep(self) -> None:
        began_at = time.monotonic()
        await self.sweep()
        if self.is_incremental and self._began_at == -math.inf:
            began_at = time.monotonic()
        self._began_at, self._took = began_at, time.monotonic() - began_at

    def _forget(self, keys: Iterable[_Key]) -> None:
        for key in keys:
            self.rows.pop(key, None)

    def as_json(self) -> Json:
        is_complete = self._began_at > -math.inf
        return {
            "complete": is_complete,
            "ageMs": round((time.monotonic() - self._began_at) * 1000) if is_complete else None,
            "unreadable": self.unreadable,
        }


def searched_text(item: Json, *names: str) -> str:
    labels = (f"{name}={value}" for name, value in item["labels"].items())
    values = (str(item[name]) for name in names if item[name] is not None)
    return "\n".join([*values, *labels])[:SEARCHED_CHARACTERS_MAX].casefold()
