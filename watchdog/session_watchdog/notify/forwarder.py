"""Wires `notify` together: one subscription, a delivery for each target, and the saved state."""

import asyncio
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from session_watchdog.config.settings import Settings
from session_watchdog.mqtt.problems import BrokerError
from session_watchdog.notify.delivery import Delivery, Pace
from session_watchdog.notify.digest import Digest, News, Notice, Request
from session_watchdog.notify.message import Composer, Message
from session_watchdog.notify.pending import trouble_of
from session_watchdog.notify.state_file import StateError, StateFile
from session_watchdog.notify.target import Target
from session_watchdog.subscriber.event import Event
from session_watchdog.subscriber.subscription import Subscription
from session_watchdog.util.tasks import cancel_all

_ROUND_SECONDS = 0.1
_SAVE_SECONDS = 1.0
_CONNECT_AGAIN_SECONDS = 1.0
# An outage shorter than this, such as a restart or a takeover, is not reported.
_TROUBLE_SECONDS_MIN = 1.5
_STOP_SECONDS = 5.0

log = structlog.get_logger()


class Forwarder:
    def __init__(
        self,
        settings: Settings,
        targets: Sequence[Target],
        file: StateFile,
        composer: Composer,
        pace: Pace,
        is_wanted: Callable[[Event], bool],
    ) -> None:
        """Raises `StateError`."""
        self._settings = settings
        self._file = file
        self._composer = composer
        self._pace = pace
        self._is_wanted = is_wanted
        self._state = state = file.load(settings.namespace)
        by_key = {target.key(state.salt): target for target in targets}
        if dropped := state.set_targets({key: target.scheme for key, target in by_key.items()}):
            log.warning("news_dropped", why="Its target is no longer given.", targets=dropped)
        file.save(state.encode())
        self._deliveries = [
            Delivery(target, state.outboxes[key], pace, self._compose, self._save)
            for key, target in by_key.items()
        ]
        self._subscription: Subscription | None = None
        self._has_changed = asyncio.Event()
        self._is_saving = asyncio.Lock()
        self._save_problem: str | None = None

    async def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        stopping = asyncio.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with asyncio.TaskGroup() as group:
            parts = [self._follow(), self._watch_status(), self._keep_saving()]
            parts += [delivery.run() for delivery in self._deliveries]
            tasks = [group.create_task(part) for part in parts]
            await stopping.wait()
            # Let messages in flight finish, or they would be sent again after the restart.
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    await asyncio.gather(*(each.is_sending.acquire() for each in self._deliveries))
            await self._save()
            await self._is_saving.acquire()
            await cancel_all(tasks)
        log.info("stopped", unsent_targets=sum(bool(c.outbox.unsent) for c in self._deliveries))

    async def _follow(self) -> None:
        settings, said = self._settings, None
        while True:
            subscription = Subscription(settings.mqtt, settings.redis, settings.namespace, None)
            if self._state.reached is not None:
                subscription.resume(self._state.reached)
            try:
                async with subscription:
                    await self._read(subscription)
            except BrokerError as error:
                # Save the position now, since the daemon may reconnect first and publish its
                # backlog.
                await self._mark_start(subscription)
                if str(error) != said:
                    said = str(error)
                    log.error("broker_unavailable", error=said)
                await asyncio.sleep(_CONNECT_AGAIN_SECONDS)

    async def _mark_start(self, subscription: Subscription) -> None:
        if self._state.reached is None:
            self._state.reached = subscription.start
            await self._save()

    async def _read(self, subscription: Subscription) -> None:
        state, self._subscription = self._state, subscription
        await self._mark_start(subscription)
        log.info("following", namespace=state.namespace, state=self._file.path)
        async for event in subscription:
            if event.type == "history_lost":
                self._add_to_outboxes(state.pending.notice_of_loss(event))
            elif self._is_wanted(event):
                self._add_to_outboxes(state.pending.news_of(event))
            state.advance(event.epoch, event.seq)
            self._has_changed.set()

    async def _watch_status(self) -> None:
        patience = max(self._pace.wait_seconds, _TROUBLE_SECONDS_MIN)
        pending, former = self._state.pending, None
        well_at = changed_at = time.monotonic()
        while True:
            trouble = trouble_of(self._subscription.status if self._subscription else None)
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
        return self._composer.compose(digest, self._state.pending, characters_max)

    async def _keep_saving(self) -> None:
        while True:
            await self._has_changed.wait()
            await self._save()
            await asyncio.sleep(_SAVE_SECONDS)

    async def _save(self) -> None:
        """A full disk must not stop the alerts."""
        async with self._is_saving:
            self._has_changed.clear()
            try:
                await asyncio.to_thread(self._file.save, self._state.encode())
                self._save_problem = None
            except StateError as error:
                self._has_changed.set()
                if str(error) != self._save_problem:
                    self._save_problem = str(error)
                    log.error("state_not_saved", error=self._save_problem)
