"""Delivers one target's messages: when to send, and when to try again."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from session_watchdog.notify.digest import Digest
from session_watchdog.notify.message import Message
from session_watchdog.notify.state import Outbox
from session_watchdog.notify.target import Target

RETRY_SECONDS_MIN = 1.0
RETRY_SECONDS_MAX = 60.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Pace:
    wait_seconds: float
    """How long a message waits after its first event, for the rest of a burst to arrive."""
    interval_seconds: float
    """The least time between two messages."""


class Delivery:
    def __init__(
        self,
        target: Target,
        outbox: Outbox,
        pace: Pace,
        compose: Callable[[Digest, int], Message],
        save: Callable[[], Awaitable[None]],
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
        before_sending: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.outbox = outbox
        self.has_news = asyncio.Event()
        self.is_sending = asyncio.Lock()
        self._target = target
        self._pace = pace
        self._compose = compose
        self._save = save
        self._sleep = sleep
        self._before_sending = before_sending

    async def run(self) -> None:
        pace = self._pace
        while True:
            while not self.outbox.unsent:
                self.has_news.clear()
                await self.has_news.wait()
            await self._sleep(pace.wait_seconds)
            await self._deliver()
            await self._sleep(max(pace.interval_seconds - pace.wait_seconds, 0))

    async def _deliver(self) -> None:
        """Retries until it succeeds. Each attempt sums up all that the target has missed."""
        pause, said = RETRY_SECONDS_MIN, None
        while problem := await self._attempt():
            if problem != said:
                said = problem
                mend = "Its news is kept and tried again. Check its URL with `notify --test`."
                log.error("target_failing", target=self._target.name, why=problem, mend=mend)
            await self._sleep(random.SystemRandom().uniform(pause / 2, pause))
            pause = min(pause * 2, RETRY_SECONDS_MAX)

    async def _attempt(self) -> str | None:
        outbox = self.outbox
        if self._before_sending:
            await self._before_sending()
        async with self.is_sending:
            message = self._compose(outbox.unsent, self._target.characters_max)
            outbox.newer = newer = Digest()
            is_wanted = self._target.wants(message)
            try:
                problem = await self._target.send(message) if is_wanted else None
            finally:
                outbox.newer = None
            if problem is None:
                # Send, then record: a duplicate beats a loss.
                outbox.unsent = newer
                await self._save()
                said = "notified" if is_wanted else "not_paged"
                log.info(said, target=self._target.name, title=message.title)
            return problem
