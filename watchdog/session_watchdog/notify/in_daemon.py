"""`serve --notify`: forwards one namespace's alerts for as long as this daemon leads it.

It reads the event log, and keeps its state in Redis, where the next leader finds it.
"""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import structlog

from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.mqtt.status import Status
from session_watchdog.notify.digest import LOSS, Notice
from session_watchdog.notify.forwarder import Forwarder, Plan
from session_watchdog.notify.state import State
from session_watchdog.notify.state_file import StateError
from session_watchdog.store import notify_state
from session_watchdog.store.client import REDIS_ERRORS, Namespace, explain
from session_watchdog.store.leader import NotLeader, Term
from session_watchdog.subscriber.subscription import Subscription
from session_watchdog.util.tasks import cancel_all

_ROUND_SECONDS = 0.05
_ALARM_SECONDS = 1.0
_RESTART_SECONDS = 5.0
_BURST_SECONDS_MAX = 5.0
_UNREADABLE = Notice(LOSS, "What was still to be sent could not be read back from Redis.")

log = structlog.get_logger()


class Leadership(Protocol):
    term: Term | None

    @property
    def is_standby(self) -> bool: ...


class GiveWay:
    """Lets a burst's verdicts go first, since reading their events would halve their pace."""

    def __init__(self, is_in_burst: Callable[[], bool]) -> None:
        self._is_in_burst = is_in_burst
        self._since: float | None = None

    async def wait(self) -> None:
        while self._is_in_burst():
            self._since = self._since or time.monotonic()
            if time.monotonic() - self._since >= _BURST_SECONDS_MAX:
                return  # An endless flood must be notified too.
            await asyncio.sleep(_ROUND_SECONDS)
        self._since = None


class LeaderNotifier:
    def __init__(
        self,
        plan: Plan,
        redis: RedisAddress,
        namespace: Namespace,
        leadership: Leadership,
        status: Callable[[], Status],
        is_in_burst: Callable[[], bool],
    ) -> None:
        self._plan = plan
        self._redis = redis
        self._namespace = namespace
        self._leadership = leadership
        self._status = status
        self._give_way = GiveWay(is_in_burst)
        self._writer = os.urandom(8).hex().encode()
        # Not the loop's own pool, which exporters can fill while a disk hangs.
        self._thread = ThreadPoolExecutor(1, "notify")
        self._state: State | None = None
        self._forwarder: Forwarder | None = None

    async def run(self) -> None:
        """A part of the daemon. Its failure never stops the daemon."""
        while True:
            try:
                with suppress(NotLeader, *REDIS_ERRORS):  # The scanner says why.
                    if term := self._leadership.term:
                        await self._lead(term)
                    elif self._leadership.is_standby:
                        await self._stand_by()
            except Exception:
                log.exception("notify_failed", namespace=self._namespace.name)
                await asyncio.sleep(_RESTART_SECONDS)
            await asyncio.sleep(_ROUND_SECONDS)

    async def finish(self) -> None:
        """Call it while the daemon still leads, or the next leader would repeat a message."""
        if self._forwarder is not None:
            await self._forwarder.finish()

    async def _stand_by(self) -> None:
        if self._state is not None and self._state.pending.trouble:
            await notify_state.leave_alarm(self._namespace)
        self._state = None

    async def _lead(self, term: Term) -> None:
        stored = await notify_state.load_state(term)
        # What is in memory is newer, unless another daemon has led since. Redis may have lost it.
        if self._state is None or stored.writer not in (None, self._writer):
            await self._stand_by()
            self._state = await self._decoded(term, stored)
        state, loop = self._state, asyncio.get_running_loop()
        targets = await loop.run_in_executor(self._thread, self._plan.by_key, state.salt)
        host = _InRedis(self._redis, term, self._writer, self._status, self._give_way)
        forwarder = Forwarder(self._plan, state, targets, host)
        await host.store(state)
        self._forwarder = forwarder
        try:
            async with asyncio.TaskGroup() as group:
                parts = forwarder.run(), _take_alarms(term, state)
                tasks = [group.create_task(each) for each in parts]
                while self._leadership.term is term:
                    await asyncio.sleep(_ROUND_SECONDS)
                await cancel_all(tasks)
        finally:
            self._forwarder = None

    async def _decoded(self, term: Term, stored: notify_state.Stored) -> State:
        # The term's first verdicts may be in the log already, so "from now" would miss them.
        fresh = State(self._namespace.name, reached={term.epoch: stored.led_from})
        try:
            return State.decode(stored.state) if stored.state else fresh
        except BadRecord as error:
            await notify_state.set_state_aside(term)
            log.error("state_unreadable", namespace=self._namespace.name, why=str(error))
        loop = asyncio.get_running_loop()
        targets = await loop.run_in_executor(self._thread, self._plan.by_key, fresh.salt)
        fresh.set_targets({key: target.scheme for key, target in targets.items()})
        for outbox in fresh.outboxes.values():
            outbox.add(_UNREADABLE)
        return fresh


async def _take_alarms(term: Term, state: State) -> None:
    while True:
        with suppress(NotLeader, *REDIS_ERRORS):
            if await notify_state.take_alarm(term):
                state.pending.trouble = state.pending.trouble or "reported by a former leader"
        await asyncio.sleep(_ALARM_SECONDS)


@dataclass
class _InRedis:
    """The forwarder's `Host` for one term."""

    _redis: RedisAddress
    _term: Term
    _writer: bytes
    _status: Callable[[], Status]
    _give_way: GiveWay
    state_name: str = "Redis"

    def subscribe(self) -> Subscription:
        return Subscription(None, self._redis, self._term.namespace.name, None)

    def status(self, subscription: Subscription | None) -> Status:
        return self._status()

    async def store(self, state: State) -> None:
        seq = (state.reached or {}).get(self._term.epoch, 0)
        await notify_state.save_state(self._term, state.encode(), self._writer, seq)

    async def save(self, state: State) -> None:
        try:
            with suppress(NotLeader):
                await self.store(state)
        except REDIS_ERRORS as error:
            raise StateError(explain(self._redis, error)) from None

    async def before_reading(self) -> None:
        await self._give_way.wait()

    async def before_sending(self) -> None:
        """A daemon that was paused may have lost the lead without knowing it yet."""
        try:
            with suppress(*REDIS_ERRORS):  # An outage of Redis is itself news.
                await self._term.confirm()
        except NotLeader:
            await asyncio.Event().wait()  # Until the scan finds out, and this is cancelled.
