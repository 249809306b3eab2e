"""The base of the indexes. One is refreshed only on request, and slowly enough to spare Redis."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from agents_sdk.wire import Json
from session_watchdog.store.client import Namespace

# Smaller than a command's page, since sweeps compete with the scan while a dashboard is open.
PAGE_ROWS = 100
_PAUSE_FACTOR = 3
_WAIT_SECONDS = 0.5
_UNUSED_SECONDS_MAX = 600

_Key = TypeVar("_Key")
_Row = TypeVar("_Row")


class Index(ABC, Generic[_Key, _Row]):
    is_incremental = False
    """If set, only the first sweep reads everything, so its length does not delay the next."""

    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.rows: dict[_Key, _Row] = {}
        self.unreadable = 0
        self._sweep: asyncio.Task[None] | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._began_at = -math.inf
        """When the last finished sweep began."""
        self._took = 0.0

    @abstractmethod
    async def sweep(self) -> None:
        """Brings `rows` up to date. Requests read them during the sweep."""

    def clear(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        self.rows, self.unreadable, self._began_at, self._took = {}, 0, -math.inf, 0.0

    async def refresh(self, wait_seconds: float = _WAIT_SECONDS) -> None:
        """Starts a sweep if one is due, and waits briefly. A large namespace is served stale."""
        if self._expiry is not None:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(_UNUSED_SECONDS_MAX, self.clear)
        is_quick = self._took < _WAIT_SECONDS / 5
        has_paused = time.monotonic() >= self._began_at + self._took * (1 + _PAUSE_FACTOR)
        if self._sweep is None or self._sweep.done():
            if not (is_quick or has_paused):
                return
            self._sweep = asyncio.create_task(self._timed_sweep())
            # If it fails with nobody waiting, the next request meets the same error for itself.
            self._sweep.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._took < _WAIT_SECONDS:
            for done in (await asyncio.wait([self._sweep], timeout=wait_seconds))[0]:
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
