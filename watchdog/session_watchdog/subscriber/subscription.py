"""`subscribe`: a namespace's alerts, in order and once each."""

import asyncio
import logging
import os
import reprlib
from collections.abc import AsyncIterator, Mapping
from typing import Literal, Self

from agents_sdk import wire
from agents_sdk.wire import Json
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.domain.events import decode_event
from session_watchdog.mqtt.address import (
    DEFAULT_MQTT_URL,
    MQTT_URL_VARIABLE,
    BrokerAddress,
    broker_or_none,
)
from session_watchdog.mqtt.status import Status
from session_watchdog.subscriber.event import Event, typed
from session_watchdog.subscriber.feed import Feed
from session_watchdog.subscriber.no_feed import NoFeed
from session_watchdog.subscriber.position import Position
from session_watchdog.subscriber.replay import Replay
from session_watchdog.util.tasks import cancel_all

SEQ_MAX = 1 << 53
_EVENTS_A_TURN_MAX = 100

log = logging.getLogger("session_watchdog")


def subscribe(
    mqtt: str | None = None,
    *,
    redis: str | Literal[False] | None = None,
    namespace: str | None = None,
    since: int | None = None,
) -> "Subscription":
    """Follows a namespace's alerts: `async for event in subscribe(): ...`.

    It reconnects, drops duplicates and fills gaps from Redis. Where it cannot, it yields a
    `history_lost` event. With `async with`, the block begins once the broker has the subscription.

    `mqtt`, `redis` and `namespace` default to the SESSION_WATCHDOG_* variables, and `redis=False`
    uses the broker alone, and `mqtt="none"` Redis alone. `since` first replays the events after
    that `seq`.

    Raises `ConnectionError` if the first connection fails: to the broker, or without one to Redis.
    """
    if since is not None and (type(since) is not int or not 0 <= since <= SEQ_MAX):
        raise ValueError(
            f"since is {reprlib.repr(since)}, which is no event's number."
            " Give the `seq` of the last event that you have, or 0 for all."
        )
    if mqtt is None:
        mqtt = os.environ.get(MQTT_URL_VARIABLE) or DEFAULT_MQTT_URL
    if redis is None:
        redis = os.environ.get(wire.REDIS_URL_VARIABLE) or wire.DEFAULT_REDIS_URL
    if namespace is None:
        namespace = os.environ.get(wire.NAMESPACE_VARIABLE) or wire.DEFAULT_NAMESPACE
    return Subscription(
        broker_or_none(mqtt),
        None if redis is False else RedisAddress.parse(redis),
        wire.checked_name("namespace", namespace, wire.NAMESPACE_BYTES_MAX),
        since,
    )


class Subscription:
    """For one consumer. Cancelling a wait for the next event loses nothing."""

    def __init__(
        self,
        broker: BrokerAddress | None,
        redis: RedisAddress | None,
        namespace: str,
        since: int | None,
    ) -> None:
        self._wake = asyncio.Event()
        self._position = Position(since)
        self._replay = redis and Replay(redis, namespace, self._position, is_alone=broker is None)
        self._feed: Feed | NoFeed
        if broker is not None:
            self._feed = Feed(broker, namespace, self._wake.set)
        elif redis and self._replay:
            self._feed = NoFeed(redis, self._replay.namespace)
        else:
            raise ValueError(
                "With no broker, alerts can only be read from Redis. Leave out redis=False."
            )
        self._tasks: list[asyncio.Task[None]] = []
        self._is_closed = False
        self._held: Json | Status | None = None
        self._broker_epoch: str | None = None
        self._count = 0

    @property
    def status(self) -> Status | None:
        """The daemon's latest status. None while there is no connection to the broker."""
        return self._feed.status if self._feed.is_connected else None

    @property
    def start(self) -> dict[str, int]:
        """The position to pass to `resume`. Valid from opening until the first event is read."""
        return dict(self._position.reached)

    def resume(self, reached: Mapping[str, int]) -> None:
        """Call it before opening. `reached` has each epoch's last `seq`, the latest epoch last."""
        self._position.resume(reached)

    async def __aenter__(self) -> Self:
        if self._is_closed:
            raise RuntimeError("This subscription is closed. Call subscribe() again.")
        if not self._tasks:
            try:
                await self._open()
            except BaseException:
                await self._release()
                raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncIterator[Event]:
        return self if self._tasks else self._open_while_iterated()

    async def __anext__(self) -> Event:
        if not self._is_closed:
            await self.__aenter__()
        self._count += 1
        if self._count % _EVENTS_A_TURN_MAX == 0:
            await asyncio.sleep(0)  # A consumer that never awaits must not starve the connection.
        while not self._is_closed:
            if self._position.ready:
                return typed(self._position.ready.popleft())
            await self._advance()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._wake.set()
            await self._release()

    async def _open_while_iterated(self) -> AsyncIterator[Event]:
        """For a bare `async for`. After a `break`, asyncio closes this and its connections."""
        async with self:
            async for event in self:
                yield event

    async def _open(self) -> None:
        if self._replay:
            await self._replay.open()
        await self._feed.open()
        self._tasks.append(asyncio.create_task(self._feed.keep_open()))
        if self._replay:
            self._tasks.append(asyncio.create_task(self._replay.follow(self._wake.set)))

    async def _release(self) -> None:
        self._feed.close()
        await cancel_all(self._tasks)
        self._feed.close()
        if self._replay:
            await self._replay.close()

    async def _advance(self) -> None:
        self._wake.clear()
        if self._held is None and self._feed:
            self._held = self._decoded(self._feed.pop())
        elif isinstance(self._held, Status):
            await self._take_status(self._held)
        elif self._held is not None:
            await self._take_event(self._held)
        elif not (self._replay and await self._replay.fill_tail(self._broker_epoch)):
            await self._wake.wait()

    def _decoded(self, message: bytes | Status) -> Json | Status | None:
        try:
            return message if isinstance(message, Status) else decode_event(message)
        except BadRecord as error:
            log.debug("A message on an alert topic was skipped: %s.", error)
            return None

    async def _take_event(self, event: Json) -> None:
        self._broker_epoch = event["epoch"]
        if not await self._is_filling(event["epoch"], event["seq"] - 1):
            self._position.admit(event)
            self._held = None

    async def _take_status(self, status: Status) -> None:
        """A status has the daemon's last `seq`, which may reveal a gap that no event does."""
        position, epoch, seq = self._position, status.epoch, status.seq
        self._broker_epoch = epoch or self._broker_epoch
        is_behind = (
            position.epoch is None and position.since is not None and position.since < (seq or 0)
        )
        if epoch and seq and (epoch in position.reached or is_behind):
            if await self._is_filling(epoch, seq):
                return
            position.give_up_to(epoch, seq)
        self._held = None

    async def _is_filling(self, epoch: str, seq: int) -> bool:
        replay = self._replay
        return bool(replay and self._position.lacks(epoch, seq) and await replay.fill_gap(epoch))
