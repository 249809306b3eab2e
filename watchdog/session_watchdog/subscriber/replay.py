"""Fills a subscriber's gaps from the event log, if its Redis is the one behind the broker."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from agents_sdk.wire.address import RedisAddress
from session_watchdog.domain.events import decode_event
from session_watchdog.domain.records import BadRecord
from session_watchdog.store.client import (
    REDIS_ERRORS,
    Namespace,
    close_client,
    explain,
    make_client,
)
from session_watchdog.store.log import Position, events_after, log_position
from session_watchdog.subscriber.position import Place

POLL_SECONDS = 0.5
PATIENCE_SECONDS = 10.0
_RETRY_SECONDS = 0.2
_BATCH_MAX = 500
_SAMPLE_SIZE = 8

log = logging.getLogger("session_watchdog")


class Replay:
    def __init__(self, address: RedisAddress, namespace: str, place: Place) -> None:
        self._address = address
        self._namespace = Namespace(make_client(address), namespace)
        self._place = place
        self._opening: Position | None = None
        self._seen: Position | None = None
        self._problem: str | None = None
        self._failing_since = 0.0
        self._is_related = False
        self._said: str | None = None
        self._cursor: tuple[str, int] | None = None

    async def open(self) -> None:
        """Before subscribing: whatever the broker has yet to take is new to this subscriber."""
        await self._look()
        self._opening = opening = self._seen
        if opening and opening.epoch and self._place.since is None:
            self._place.reached[opening.epoch] = opening.sent

    async def follow(self, wake: Callable[[], None]) -> None:
        """Only the log can show that the last events of a burst never came."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._look()
            wake()

    async def close(self) -> None:
        await close_client(self._namespace.client)

    async def fill_gap(self, epoch: str) -> bool:
        """The broker has shown a gap in this epoch. Returns whether to ask again."""
        if not self._has_start():
            return False
        if self._problem is None and await self._look() and await self._step(epoch):
            return True
        if self._problem is None:
            if not self._is_related and (self._place.epoch or self._place.since is not None):
                self._warn(f"Redis at {self._address} does not hold this broker's events.")
            return False
        self._warn(self._problem)
        # Later events wait a little for a Redis that has served before.
        if self._is_related and time.monotonic() - self._failing_since < PATIENCE_SECONDS:
            await asyncio.sleep(_RETRY_SECONDS)
            return True
        return False

    async def fill_tail(self, epoch: str | None) -> bool:
        """`epoch` is the latest that the broker has shown. Returns whether to ask again."""
        if self._problem is not None and self._place.since is not None and not self._place.epoch:
            self._warn(self._problem)
        return self._problem is None and self._has_start() and await self._step(epoch)

    def _has_start(self) -> bool:
        place = self._place
        return bool(self._opening or place.epoch or place.since is not None)

    async def _look(self) -> bool:
        try:
            self._seen, self._problem = await log_position(self._namespace), None
        except (*REDIS_ERRORS, BadRecord) as error:
            self._fail(error)
        return self._problem is None

    def _fail(self, error: Exception) -> None:
        if self._problem is None:
            self._failing_since = time.monotonic()
        self._problem = explain(self._address, error)

    def _warn(self, problem: str) -> None:
        if problem != self._said:
            self._said = problem
            log.warning("Missed alerts cannot be replayed. %s", problem)

    async def _step(self, vouched: str | None) -> bool:
        """Admits one batch of the log, and returns whether there was anything to do."""
        place, seen = self._place, self._seen
        if seen is None or seen.epoch is None:
            return False
        # An epoch is random, so it proves that both ends serve one daemon. A broker that has
        # heard of no daemon proves nothing, and then only `since` asks for this Redis's log.
        self._is_related |= seen.epoch == vouched
        if not self._is_related and (vouched is not None or place.since is None):
            return False
        if not place.lacks(seen.epoch, seen.seq):
            return False
        try:
            return await self._read(seen.epoch, seen.seq)
        except REDIS_ERRORS as error:
            self._fail(error)
            return False

    async def _read(self, epoch: str, end: int) -> bool:
        place = self._place
        if place.epoch is None and place.since is not None and place.since > end:
            place.restart(epoch)
        after = await self._resume_after(epoch, end)
        batch = await events_after(self._namespace, after, _BATCH_MAX)
        if not await self._look() or (self._seen and self._seen.epoch != epoch):
            return self._problem is None  # The batch may be from the middle of another log.
        for seq, payload in batch:
            try:
                place.admit(decode_event(payload, seq))
            except BadRecord:
                place.pass_over(epoch if epoch in place.reached else place.epoch or epoch, seq)
        self._cursor = epoch, batch[-1].seq if batch else after
        if not batch and after < end:
            place.give_up_to(epoch, end)
        elif not batch and epoch not in place.reached and place.epoch is None:
            place.epoch, place.reached[epoch] = epoch, end
        return bool(batch) or after < end

    async def _resume_after(self, epoch: str, end: int) -> int:
        place = self._place
        read = self._cursor[1] if self._cursor and self._cursor[0] == epoch else None
        if epoch in place.reached:
            return max(place.reached[epoch], read or 0)
        if read is not None:
            return read
        if place.epoch is None and place.since is not None:
            return place.since
        opening = self._opening.sent if self._opening else 0
        former = place.reached.get(place.epoch or "", opening)
        # The log may have been cut back, or may still hold the end of the former epoch.
        return min(former, await self._count_before(epoch, end))

    async def _count_before(self, epoch: str, end: int) -> int:
        """The present epoch's events are the end of the log, so bisection finds their start."""
        low, high = 0, end
        while low < high:
            middle = (low + high) // 2
            if await self._epoch_after(middle) in (epoch, None):
                high = middle
            else:
                low = middle + 1
        return low

    async def _epoch_after(self, after: int) -> str | None:
        for seq, payload in await events_after(self._namespace, after, _SAMPLE_SIZE):
            with suppress(BadRecord):
                return str(decode_event(payload, seq)["epoch"])
        return None
