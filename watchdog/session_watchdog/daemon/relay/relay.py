"""Publishes the event log and the status, for as long as this daemon leads the namespace."""

import asyncio
import time
from contextlib import suppress

import aiomqtt
import structlog

from session_watchdog.daemon.relay.backlog import Backlog
from session_watchdog.daemon.relay.relay_connection import ROUND_SECONDS, RelayConnection
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.domain import events
from session_watchdog.mqtt import status
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.mqtt.connection import Backoff, Connection, client_name, connect
from session_watchdog.mqtt.problems import BrokerError
from session_watchdog.util.tasks import cancel_all, wait_at_most

_STOP_SECONDS = 0.5

log = structlog.get_logger()


class Relay:
    def __init__(self, scanner: Scanner, broker: BrokerAddress) -> None:
        self._scanner = scanner
        self._broker = broker
        self._namespace = scanner.namespace.name
        self._name = client_name()
        self._backlog: Backlog | None = None
        self._backlog_tasks: list[asyncio.Task[None]] = []
        self._connection: Connection | None = None
        self._running: RelayConnection | None = None
        self.problem: str | None = None
        """Why there is no connection to the broker, if one is wanted."""

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.lost is None

    @property
    def trouble(self) -> status.Health | None:
        """What keeps alerts from the broker, if anything."""
        if self.problem:
            return status.without_broker(self.problem)
        refusal = self._running and self._running.refusal
        return status.refused(refusal) if refusal else None

    async def run(self) -> None:
        """Runs until it is cancelled, and then publishes `offline` and stores its position."""
        try:
            async with asyncio.TaskGroup() as group:
                await self._serve(group)
        finally:
            if self._backlog is not None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_STOP_SECONDS):
                        await self._backlog.save_position()

    async def _serve(self, group: asyncio.TaskGroup) -> None:
        backoff = Backoff()
        try:
            while True:
                await self._follow_term(group)
                if not self._needs_connection():
                    await self._wait_for_campaign()
                    continue
                connected_at = None
                try:
                    self._connection = connection = await self._connect()
                    connected_at = time.monotonic()
                    self._running = RelayConnection(
                        self._scanner, self._backlog, connection, self._name
                    )
                    await self._running.run()
                except BrokerError as error:
                    if str(error) != self.problem:
                        log.error("broker_unavailable", namespace=self._namespace, error=str(error))
                    self.problem = str(error)
                    await backoff.pause(time.monotonic() - connected_at if connected_at else 0)
        finally:
            await cancel_all(self._backlog_tasks)

    def _needs_connection(self) -> bool:
        """Whether to connect: as the leader, or to announce that Redis is down."""
        leadership = self._scanner.leadership
        return leadership.term is not None or (
            self._scanner.redis_problem is not None and not leadership.is_standby
        )

    async def _wait_for_campaign(self) -> None:
        self._scanner.events_appended.clear()
        await wait_at_most(ROUND_SECONDS, self._scanner.events_appended)

    async def _connect(self) -> Connection:
        epoch = self._backlog.term.epoch if self._backlog else None
        offline = status.encode_status(status.VANISHED, self._name, epoch, None)
        will = aiomqtt.Will(events.status_topic(self._namespace), offline, qos=1, retain=True)
        connection = await connect(self._broker, self._name, will)
        self.problem = None
        log.info("broker_connected", namespace=self._namespace, mqtt=str(self._broker))
        if connection.is_old:
            log.warning(
                "broker_is_old",
                namespace=self._namespace,
                mend="In MQTT 3.1.1 an alert that the broker refuses goes unnoticed. Use MQTT 5.",
            )
        return connection

    async def _follow_term(self, group: asyncio.TaskGroup) -> None:
        """Makes a new backlog for each term, since `seq` may have started again."""
        scanner = self._scanner
        if scanner.leadership.term is (self._backlog and self._backlog.term):
            return
        await cancel_all(self._backlog_tasks)
        term = scanner.leadership.term
        self._backlog = backlog = Backlog(scanner, term) if term else None
        if backlog:
            work = backlog.keep_reading(), backlog.keep_marking()
            self._backlog_tasks = [group.create_task(each) for each in work]
