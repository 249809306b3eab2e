"""Forwards one namespace's alerts: a subscription, a delivery for each target, and the state."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

import structlog

from session_watchdog.mqtt.problems import BrokerError
from session_watchdog.mqtt.status import Status
from session_watchdog.notify.delivery import Delivery, Pace
from session_watchdog.notify.digest import Digest, News, Notice, Request
from session_watchdog.notify.message import Composer, Message
from session_watchdog.notify.pending import trouble_of
from session_watchdog.notify.state import State
from session_watchdog.notify.state_file import StateError
from session_watchdog.notify.target import Target
from session_watchdog.subscriber.event import Event
from session_watchdog.subscriber.replay import RedisUnavailable
from session_watchdog.subscriber.subscription import Subscription

_ROUND_SECONDS = 0.1
_SAVE_SECONDS = 1.0
_CONNECT_AGAIN_SECONDS = 1.0
# An outage shorter than this, such as a restart or a takeover, is not reported.
_TROUBLE_SECONDS_MIN = 1.5
_STOP_SECONDS = 5.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Plan:
    """Who is told what, and how often."""

    targets: Sequence[Target]
    composer: Composer
    pace: Pace
    is_wanted: Callable[[Event], bool]

    def by_key(self, salt: str) -> dict[str, Target]:
        """Slow, by design of the hash."""
        return {target.key(salt): target for target in self.targets}


class Host(Protocol):
    """Where a forwarder runs: in a process of its own, or in the daemon."""

    state_name: str

    def subscribe(self) -> Subscription: ...

    def status(self, subscription: Subscription | None) -> Status | None: ...

    async def save(self, state: State) -> None:
        """Raises `StateError`."""

    async def before_reading(self) -> None: ...

    async def before_sending(self) -> None: ...


class Forwarder:
    def __init__(self, plan: Plan, state: State, targets: Mapping[str, Target], host: Host) -> None:
        """`targets` is `plan.by_key(state.salt)`."""
        self._plan = plan
        self._state = state
        self._host = host
        if dropped := state.set_targets({key: target.scheme for key, target in targets.items()}):
            log.warning("news_dropped", why="Its target is no longer given.", targets=dropped)
        shared = plan.pace, self._compose, self._save
        self._deliveries = [
            Delivery(target, state.outboxes[key], *shared, before_sending=host.before_sending)
            for key, target in targets.items()
        ]
        self._subscription: Subscription | None = None
        self._has_changed = asyncio.Event()
        self._is_saving = asyncio.Lock()
        self._save_problem: str | None = None

    async def run(self) -> None:
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as group:
            for part in self._follow(), self._watch_status(), self._keep_saving():
                group.create_task(part)
            for delivery in self._deliveries:
                group.create_task(delivery.run())

    async def finish(self) -> None:
        """Lets messages in flight arrive, or they would be sent again. Nothing follows them."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.gather(*(each.is_sending.acquire() for each in self._deliveries))
        await self._save()
        await self._is_saving.acquire()

    async def _follow(self) -> None:
        said = None
        while True:
            subscription = self._host.subscribe()
            if self._state.reached is not None:
                subscription.resume(self._state.reached)
            try:
                async with subscription:
                    await self._read(subscription)
            except (BrokerError, RedisUnavailable) as error:
                if is_broker := isinstance(error, BrokerError):
                    # Save the position now, since the daemon may reconnect first and publish its
                    # backlog.
                    await self._mark_start(subscription)
                if str(error) != said:
                    said = str(error)
                    log.error(
                        "broker_unavailable" if is_broker else "redis_unavailable", error=said
                    )
                await asyncio.sleep(_CONNECT_AGAIN_SECONDS)

    async def _mark_start(self, subscription: Subscription) -> None:
        if self._state.reached is None:
            self._state.reached = subscription.start
            await self._save()

    async def _read(self, subscription: Subscription) -> None:
        state, self._subscription = self._state, subscription
        await self._mark_start(subscription)
        log.info("following", namespace=state.namespace, state=self._host.state_name)
        async for event in subscription:
            await self._host.before_reading()
            if event.type == "history_lost":
                self._add_to_outboxes(state.pending.notice_of_loss(event))
            elif self._plan.is_wanted(event):
                self._add_to_outboxes(state.pending.news_of(event))
            state.advance(event.epoch, event.seq)
            self._has_changed.set()

    async def _watch_status(self) -> None:
        patience = max(self._plan.pace.wait_seconds, _TROUBLE_SECONDS_MIN)
        pending, former = self._state.pending, None
        well_at = changed_at = time.monotonic()
        while True:
            trouble = trouble_of(self._host.status(self._subscription))
            now = time.monotonic()
            if trouble != former:
                former, changed_at = trouble, now
            if trouble is None:
                well_at = now
            # A broker that has just restarted has no status yet, so wait before reporting a new
            # problem.
            if trouble is None or now - (changed_at if pending.trouble else well_at) >= patience:
                self._add_to_outboxes(pending.notice_of_trouble(trouble, datetime.now(UTC)))
            await asyncio.sleep(_ROUND_SECONDS)

    def _add_to_outboxes(self, item: News | Request | Notice | None) -> None:
        if item is not None:
            self._has_changed.set()
            for delivery in self._deliveries:
                delivery.outbox.add(item)
                delivery.has_news.set()

    def _compose(self, digest: Digest, characters_max: int) -> Message:
        return self._plan.composer.compose(digest, self._state.pending, characters_max)

    async def _keep_saving(self) -> None:
        while True:
            await self._has_changed.wait()
            await self._save()
            await asyncio.sleep(_SAVE_SECONDS)

    async def _save(self) -> None:
        """A full disk, or a Redis that is away, must not stop the alerts."""
        async with self._is_saving:
            self._has_changed.clear()
            try:
                await self._host.save(self._state)
                self._save_problem = None
            except StateError as error:
                self._has_changed.set()
                if str(error) != self._save_problem:
                    self._save_problem = str(error)
                    log.error("state_not_saved", error=self._save_problem)
