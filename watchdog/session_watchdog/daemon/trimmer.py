"""Keeps the history small enough for a Redis that has a `maxmemory`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from session_watchdog.daemon.scanner import Scanner
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.store.leader import NotLeader

BROKER_PATIENCE_SECONDS = 5.0
_ROUND_SECONDS = 0.2
_UNLIMITED_ROUND_SECONDS = 1.0

log = structlog.get_logger()


class Trimmer:
    def __init__(self, scanner: Scanner, clock: Callable[[], float] = time.monotonic) -> None:
        self._scanner = scanner
        self._clock = clock
        self._sent: int | None = None
        self._moved_at = clock()

    async def run(self) -> None:
        while True:
            pause = _ROUND_SECONDS
            with suppress(NotLeader, *REDIS_ERRORS):  # The scanner says why.
                pause = await self.step()
            await asyncio.sleep(pause)

    async def step(self) -> float:
        """Trims one batch, and returns how long to pause."""
        if (term := self._scanner.leadership.term) is None:
            self._moved_at = self._clock()
            return _ROUND_SECONDS
        trimmed = await term.trim(self._clock() - self._moved_at >= BROKER_PATIENCE_SECONDS)
        if trimmed.sent != self._sent or trimmed.sent == trimmed.seq:
            self._sent, self._moved_at = trimmed.sent, self._clock()
        if trimmed.events_lost:
            log.error(
                "events_dropped",
                namespace=term.namespace.name,
                count=trimmed.events_lost,
                mend="Redis is full of alerts that wait for the broker. Mend the broker, or raise"
                " Redis's maxmemory.",
            )
        if trimmed.removed:
            return 0.0
        return _ROUND_SECONDS if trimmed.maxmemory else _UNLIMITED_ROUND_SECONDS
