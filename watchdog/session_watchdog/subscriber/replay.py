"""Fills a subscriber's gaps from the event log, if its Redis and broker serve the same daemon."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.domain.events import decode_event
from session_watchdog.store.client import (
    REDIS_ERRORS,
    Namespace,
    close_client,
    explain,
    make_client,
)
from session_watchdog.store.event_log import LogPosition, events_after, log_position
from session_watchdog.subscriber.position import Position

POLL_SECONDS = 0.5
ALONE_POLL_SECONDS = 0.05
PATIENCE_SECONDS = 10.0
_RETRY_SECONDS = 0.2
_BATCH_MAX = 500
_SAMPLE_SIZE = 8

log = logging.getLogger("session_watchdog")


class RedisUnavailable(ConnectionError):
    """Its text is ready for a user."""


class Replay:
    def __init__(
        self, address: RedisAddress, namespace: str, position: Position, is_alone: bool = False
    ) -> None:
        """`is_alone` means that there is no broker, so that every event is read here."""
        self._is_alone = is_alone
        self._address = address
        self.namespace = Namespace(make_client(address), namespace)
        self._position = position
        self._at_start: LogPosition | None = None
        self._seen: LogPosition | None = None
        self._problem: str | None = None
        self._failing_since = 0.0
        self._matches_broker = is_alone
        self._last_warning: str | None = None
        self._cursor: tuple[str, int] | None = None

    async def open(self) -> None:
        """Call it before subscribing. It starts after the last event that the broker has."""
        await self._read_log_position()
        self._at_start = at_start = self._seen
        if at_start and at_start.epoch and self._position.since is None:
            self._position.reached[at_start.epoch] = (
                at_start.seq if self._is_alone else at_start.sent
            )
        if self._is_alone and self._problem is not None:
            raise RedisUnavailable(self._problem)

    async def follow(self, wake: Callable[[], None]) -> None:
        """Polls the log, since no later message reveals the loss of a burst's last events."""
        while True:
            await asyncio.sleep(ALONE_POLL_SECONDS if self._is_alone else POLL_SECONDS)
            await self._read_log_position()
            wake()

    async def close(self) -> None:
        await close_client(self.namespace.client)

    async def fill_gap(self, epoch: str) -> bool:
        """The broker has shown a gap in this epoch. Returns whether to ask again."""
        if not self._has_start():
            return False
        if self._problem is None and await self._read_log_position() and await self._step(epoch):
            return True
        if self._problem is None:
            if not self._matches_broker and (
                self._position.epoch or self._position.since is not None
            ):
                self._warn(f"Redis at {self._address} does not hold this broker's events.")
            return False
        self._warn(self._problem)
        # If this Redis has worked before, hold later events back for a while in case it returns.
        if self._matches_broker and time.monotonic() - self._failing_since < PATIENCE_SECONDS:
            await asyncio.sleep(_RETRY_SECONDS)
            return True
        return False

    async def fill_tail(self, epoch: str | None) -> bool:
        """`epoch` is the latest that the broker has shown. Returns whether to ask again."""
        is_needed = self._is_alone or (
            self._position.since is not None and not self._position.epoch
        )
        if self._problem is not None and is_needed:
            self._warn(self._problem)
        elif self._is_alone:
            self._last_warning = None
        return self._problem is None and self._has_start() and await self._step(epoch)

    def _has_start(self) -> bool:
        position = self._position
        return bool(self._at_start or position.epoch or position.since is not None)

    async def _read_log_position(self) -> bool:
        try:
            self._seen, self._problem = await log_position(self.namespace), None
        except (*REDIS_ERRORS, BadRecord) as error:
            self._fail(error)
        return self._problem is None

    def _fail(self, error: Exception) -> None:
        if self._problem is None:
            self._failing_since = time.monotonic()
        self._problem = explain(self._address, error)

    def _warn(self, problem: str) -> None:
        if problem != self._last_warning:
            self._last_warning = problem
            what = "Alerts cannot be read" if self._is_alone else "Missed alerts cannot be replayed"
            log.warning("%s. %s", what, problem)

    async def _step(self, broker_epoch: str | None) -> bool:
        """Admits one batch of the log, and returns whether there was anything to do."""
        position, seen = self._position, self._seen
        if seen is None or seen.epoch is None:
            return False
        # An epoch is random, so a match proves that Redis and the broker serve the same daemon. If
        # the broker has shown no epoch, replay only when the user asked for it with `since`.
        self._matches_broker |= seen.epoch == broker_epoch
        if not self._matches_broker and (broker_epoch is not None or position.since is None):
            return False
        if not position.lacks(seen.epoch, seen.seq):
            return False
        try:
            return await self._read(seen.epoch, seen.seq)
        except REDIS_ERRORS as error:
            self._fail(error)
            return False

    async def _read(self, epoch: str, end: int) -> bool:
        position = self._position
        if position.epoch is None and position.since is not None and position.since > end:
            position.restart(epoch)
        after = await self._resume_after(epoch, end)
        batch = await events_after(self.namespace, after, _BATCH_MAX)
        if not await self._read_log_position() or (self._seen and self._seen.epoch != epoch):
            return self._problem is None  # The batch may be from the middle of another log.
        for seq, payload in batch:
            try:
                position.admit(decode_event(payload, seq))
            except BadRecord:
                position.skip(epoch if epoch in position.reached else position.epoch or epoch, seq)
        self._cursor = epoch, batch[-1].seq if batch else after
        if not batch and after < end:
            position.give_up_to(epoch, end)
        elif not batch and epoch not in position.reached and position.epoch is None:
            position.epoch, position.reached[epoch] = epoch, end
        return bool(batch) or after < end

    async def _resume_after(self, epoch: str, end: int) -> int:
        position = self._position
        read = self._cursor[1] if self._cursor and self._cursor[0] == epoch else None
        if epoch in position.reached:
            return max(position.reached[epoch], read or 0)
        if read is not None:
            return read
        if position.epoch is None and position.since is not None:
            return position.since
        at_start = self._at_start.sent if self._at_start else 0
        former = position.reached.get(position.epoch or "", at_start)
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
        for seq, payload in await events_after(self.namespace, after, _SAMPLE_SIZE):
            with suppress(BadRecord):
                return str(decode_event(payload, seq)["epoch"])
        return None
