"""The present state of one namespace, as this daemon knows it."""

import asyncio
from collections.abc import Callable

from agents_sdk.wire.scripts import Script
from session_watchdog.daemon.relay.relay import Relay
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.store.client import REDIS_ERRORS

HEALTHY_STATES = frozenset({"leading", "standby"})
# Longer than a round that ends in Redis's timeout, which has a state of its own.
STUCK_SECONDS = 10.0
_READ_SECONDS = 0.5

_SIZES = Script(__package__, "sizes.lua")


class Gauges:
    def __init__(self, scanner: Scanner, relay: Relay | None, clock: Callable[[], float]) -> None:
        self.namespace = scanner.namespace.name
        self.scanner = scanner
        self.relay = relay
        self._clock = clock
        self._sizes: list[int] | None = None

    @property
    def state(self) -> str:
        if self.scan_age_seconds > STUCK_SECONDS:
            return "scan_stuck"
        if self.scanner.redis_problem is not None:
            return "redis_unavailable"
        role = self.scanner.leadership.role
        return "namespace_is_newer" if role == "unsupported" else role or "starting"

    @property
    def is_healthy(self) -> bool:
        return self.state in HEALTHY_STATES

    @property
    def leads(self) -> bool:
        """A daemon that is stuck or cut off keeps its term, though another may have taken over."""
        return self.state == "leading"

    @property
    def scan_age_seconds(self) -> float:
        return max(self._clock() - self.scanner.scanned_at, 0.0)

    @property
    def sizes(self) -> list[int] | None:
        """What sizes.lua returns. None on a standby, so a sum over daemons counts each once."""
        return self._sizes if self.leads else None

    async def keep_reading(self) -> None:
        """Reads on a timer, so that scrapes add no load on Redis."""
        while True:
            await self.read()
            await asyncio.sleep(_READ_SECONDS)

    async def read(self) -> None:
        term = self.scanner.leadership.term
        try:
            reply = await term.namespace.run(_SIZES, term.token) if term else None
        except REDIS_ERRORS:
            reply = None  # The scanner says why.
        self._sizes = reply or None
