"""Runs one connection of the relay, until it is lost or this daemon's term ends."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

from session_watchdog.daemon.relay.announcer import Announcer
from session_watchdog.daemon.relay.backlog import Backlog
from session_watchdog.daemon.relay.sender import Sender
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.mqtt import status
from session_watchdog.mqtt.connection import Connection
from session_watchdog.mqtt.problems import BrokerError
from session_watchdog.mqtt.status import Health
from session_watchdog.util.tasks import wait_at_most

ROUND_SECONDS = 0.1
# Counted in rounds, so that a pause of the daemon itself is not held against the broker.
ROUNDS_UNANSWERED_MAX = 50
_ROUNDS_A_RETRY = 5
_GOODBYE_SECONDS = 0.6

log = structlog.get_logger()


class RelayConnection:
    def __init__(
        self, scanner: Scanner, backlog: Backlog | None, connection: Connection, daemon: str
    ) -> None:
        self._scanner = scanner
        self._backlog = backlog
        self._connection = connection
        self._daemon = daemon
        self._announcer = Announcer(connection, scanner.namespace.name, daemon)
        self._sender: Sender | None = None
        self._unanswered = 0
        self._wake = asyncio.Event()
        connection.on_answer, connection.on_lost = self._answer, self._wake.set
        connection.on_message = self._on_status

    @property
    def refusal(self) -> str | None:
        return self._sender.refusal if self._sender else None

    async def run(self) -> None:
        """Raises `BrokerError` if the connection is lost."""
        try:
            await self._listen()
            await self._run_rounds()
        except asyncio.CancelledError:
            await self._publish_offline()
            raise
        finally:
            if self._sender:
                self._sender.stop()
            self._connection.close()

    async def _listen(self) -> None:
        if not await self._connection.listen(self._announcer.topic):
            log.warning(
                "status_unreadable",
                namespace=self._scanner.namespace.name,
                mend="A former leader's will may stay as the status."
                f" Allow the daemon to read {self._announcer.topic}.",
            )

    async def _run_rounds(self) -> None:
        connection, backlog = self._connection, self._backlog
        for round in itertools.count():
            if self._is_over():
                return
            if connection.lost is not None:
                if self._sender and self._unanswered <= ROUNDS_UNANSWERED_MAX:
                    self._sender.count_hang_up()
                raise BrokerError(connection.lost)
            is_retry = round % _ROUNDS_A_RETRY == 0
            if backlog and self._sender is None:
                self._sender = Sender(connection, backlog)
            elif self._sender and is_retry:
                self._sender.retry()
                self._scanner.events_appended.set()  # In case something else wrote to the log.
            if (health := self._health()) and self._announcer.is_due(health, is_retry):
                self._announce(health)
            self._check_answers()
            await self._pause()

    def _is_over(self) -> bool:
        """Between terms the connection stays, so that a Redis that is away can be announced."""
        leadership = self._scanner.leadership
        if leadership.term is None:
            return leadership.is_standby
        return self._backlog is None or leadership.term is not self._backlog.term

    def _health(self) -> Health | None:
        if problem := self._scanner.redis_problem or (self._backlog and self._backlog.read_problem):
            return status.without_redis(problem)
        if self._scanner.leadership.term is None:
            return None
        return status.refused(self.refusal) if self.refusal else status.ONLINE

    def _announce(self, health: Health) -> None:
        backlog = self._backlog
        epoch, seq = (backlog.term.epoch, backlog.acknowledged) if backlog else (None, None)
        self._announcer.announce(health, status.encode_status(health, self._daemon, epoch, seq))

    def _check_answers(self) -> None:
        if self._announcer.in_flight is not None or (self._sender and self._sender.in_flight):
            self._unanswered += 1
        if self._unanswered > ROUNDS_UNANSWERED_MAX:
            self._connection.drop("it has stopped answering")

    def _on_status(self, topic: str, payload: bytes) -> None:
        heard = status.decode_status(payload)
        self._scanner.leadership.note_published_epoch(heard.epoch)
        self._announcer.on_status(heard)

    def _answer(self, number: int, reason: Any) -> None:
        self._unanswered = 0
        if number == self._announcer.in_flight:
            self._announcer.answer(reason)
            self._wake.set()
        elif self._sender:
            self._sender.answer(number, reason)

    async def _pause(self) -> None:
        await wait_at_most(ROUND_SECONDS, self._wake)
        self._wake.clear()

    async def _wait_briefly_while(self, is_waiting: Callable[[], object]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                while is_waiting() and self._connection.lost is None:
                    await self._pause()

    async def _publish_offline(self) -> None:
        """Lets the backlog drain if it can do so at once, then publishes `offline`."""
        connection, sender, backlog = self._connection, self._sender, self._backlog
        if self._is_over():
            return
        if sender:
            await self._wait_briefly_while(lambda: sender.in_flight)
            sender.stop()
        self._announce(status.STOPPED)
        await self._wait_briefly_while(lambda: self._announcer.in_flight is not None)
        if backlog:
            backlog.drop_finished()
        if self._announcer.in_flight is not None:
            connection.drop("it has stopped answering")  # The will says the same.
