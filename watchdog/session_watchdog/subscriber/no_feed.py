"""Takes the feed's place when there is no broker. Replay then reads every event from Redis, and
the daemon's status is read off the watch clock."""

import asyncio
import time
from typing import NoReturn

from agents_sdk.wire.address import RedisAddress
from session_watchdog.mqtt import status
from session_watchdog.mqtt.status import Status
from session_watchdog.store.client import REDIS_ERRORS, Namespace, explain
from session_watchdog.store.presence import PATIENCE_SECONDS

_POLL_SECONDS = 0.25
_VANISHED = Status("offline", "connection_lost", "The daemon has stopped scanning.")


class NoFeed:
    is_connected = True

    def __init__(self, address: RedisAddress, namespace: Namespace) -> None:
        self._address = address
        self._namespace = namespace
        self._last: tuple[bytes | None, bytes | None] | None = None
        self._moved_at = time.monotonic()
        self.status = Status()

    def __len__(self) -> int:
        return 0

    def pop(self) -> NoReturn:
        raise IndexError("Nothing arrives without a broker.")

    async def open(self) -> None:
        """The replay has opened the connection, and closes it."""

    async def keep_open(self) -> None:
        while True:
            try:
                await self._read()
            except REDIS_ERRORS as error:
                self.status = Status(*status.without_redis(explain(self._address, error)))
                self._last = None
            await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        pass

    async def _read(self) -> None:
        client, meta = self._namespace.client, self._namespace.keys.meta
        leader, clock, full_ticks = await client.hmget(meta, ["leader", "clock", "fullTicks"])
        last, self._last, now = self._last, (clock, full_ticks), time.monotonic()
        if last != self._last:
            self._moved_at = now
        if leader is None:
            self.status = Status(*status.STOPPED) if clock else Status()
        elif last and clock != last[0]:
            self.status = Status(*status.ONLINE)
        elif last and full_ticks != last[1]:
            self.status = Status(*status.without_redis("It has reached its maxmemory."))
        elif now - self._moved_at >= PATIENCE_SECONDS:
            self.status = _VANISHED
