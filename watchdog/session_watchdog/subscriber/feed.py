"""A subscriber's link to the broker: stays connected, and holds what has arrived."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable

from session_watchdog.domain import events
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.mqtt.connection import Backoff, Connection, connect, subscribe_to
from session_watchdog.mqtt.problems import BrokerError
from session_watchdog.mqtt.status import Status, decode_status

MESSAGES_MAX = 20_000
BYTES_MAX = 32 << 20

log = logging.getLogger("session_watchdog")


class Feed:
    def __init__(self, address: BrokerAddress, namespace: str, wake: Callable[[], None]) -> None:
        self._address = address
        self._namespace = namespace
        self._status_topic = events.status_topic(namespace)
        self._wake = wake
        self._connection: Connection | None = None
        self._lost = asyncio.Event()
        self._arrived: deque[bytes | Status] = deque()
        self._bytes = 0
        self.status = Status()

    def __len__(self) -> int:
        return len(self._arrived)

    @property
    def is_connected(self) -> bool:
        return self._connection is not None and self._connection.lost is None

    def pop(self) -> bytes | Status:
        """An event's payload, or a status."""
        message = self._arrived.popleft()
        self._bytes -= len(message)
        return message

    async def open(self) -> None:
        self._connection = connection = await connect(self._address)
        self._lost.clear()
        self.status = Status()  # A broker that has restarted may hold none.
        connection.on_message, connection.on_lost = self._receive, self._lost.set
        try:
            await subscribe_to(connection, self._address, self._namespace)
        except BaseException:
            connection.close()
            raise

    async def keep_open(self) -> None:
        backoff = Backoff()
        while self._connection is not None:
            began = time.monotonic()
            await self._lost.wait()
            log.warning("%s Connecting again.", last_warning := self._connection.lost)
            await backoff.pause(time.monotonic() - began)
            while problem := await self._reopen():
                if problem != last_warning:
                    log.warning("%s", last_warning := problem)
                await backoff.pause(0)
            log.info("Connected to the MQTT broker at %s again.", self._address)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    async def _reopen(self) -> str | None:
        try:
            await self.open()
        except BrokerError as error:
            return str(error)
        return None

    def _receive(self, topic: str, payload: bytes) -> None:
        message: bytes | Status = payload
        if topic == self._status_topic:
            self.status = message = decode_status(payload)
        self._arrived.append(message)
        self._bytes += len(message)
        # Drop the oldest, so that the later messages reveal the gap and replay can fill it.
        while len(self._arrived) > MESSAGES_MAX or self._bytes > BYTES_MAX:
            self.pop()
        self._wake()
