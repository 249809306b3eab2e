"""One connection to the broker. It overrides private parts of aiomqtt, hence the version pin.

aiomqtt drops the reason code of an acknowledgement and the broker's limits, waits out its timeout
when the broker hangs up, and takes a task for each message. So this overrides its paho callbacks.
"""

import asyncio
import random
import socket
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from session_watchdog.domain import events
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.mqtt.batching import Batching
from session_watchdog.mqtt.problems import BrokerError, HungUp, explain, is_old_broker

TIMEOUT_SECONDS = 4.0
# The broker should notice a dead daemon soon, but a subscriber's loop may be busy for a while.
_KEEPALIVE_SECONDS_WITH_WILL, _KEEPALIVE_SECONDS = 5, 15
_WINDOW_MAX = 200
_WINDOW_OF_OLD_BROKERS = 20
_PACKET_BYTES_MAX = (1 << 28) - 1
_BACKOFF_SECONDS_MIN, _BACKOFF_SECONDS_MAX = 0.05, 1.0
_STEADY_SECONDS = 2.0

_T = TypeVar("_T")


def _ignore(*_: object) -> None:
    pass


class Connection(aiomqtt.Client):
    """Used once. Its three `on_...` callbacks run on the loop, and must not raise or close it."""

    def __init__(
        self, address: BrokerAddress, name: str, will: aiomqtt.Will | None, is_old: bool
    ) -> None:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        # Messages in flight to us do not count against the broker's queue limit, so allow the most.
        properties.ReceiveMaximum = 65_535
        username, password = address.login()
        super().__init__(
            address.host,
            address.port,
            username=username,
            password=password,
            identifier=name,
            will=will,
            protocol=aiomqtt.ProtocolVersion.V311 if is_old else aiomqtt.ProtocolVersion.V5,
            properties=None if is_old else properties,
            keepalive=_KEEPALIVE_SECONDS_WITH_WILL if will else _KEEPALIVE_SECONDS,
            max_inflight_messages=0,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        self._client.disable_logger()
        self._client.connect_timeout = TIMEOUT_SECONDS
        self._disconnected.add_done_callback(self._on_failure)
        self._batching = Batching(self._client, is_old, self._answer)
        self._address = address
        self.is_old = is_old
        """The broker speaks only MQTT 3.1.1, in which it cannot say that it refused a message."""
        self.window = _WINDOW_OF_OLD_BROKERS
        self.packet_bytes_max = _PACKET_BYTES_MAX
        self.lost: str | None = None
        self.on_message: Callable[[str, bytes], None] = _ignore
        self.on_answer: Callable[[int, Any], None] = _ignore
        """Gets a message's number, and paho's `ReasonCode`."""
        self.on_lost: Callable[[], None] = _ignore

    def send(self, topic: str, payload: bytes | str, retain: bool = False) -> int:
        """Queues a message at QoS 1, and returns its number."""
        if not self._batching.has_unsent:
            self._loop.call_soon(self.flush)
        content = payload.encode() if isinstance(payload, str) else payload
        return self._batching.publish(topic, content, retain)

    async def listen(self, topic: str) -> bool:
        """Returns whether the broker allows the subscription."""
        try:
            (answer,) = await self.subscribe(topic, qos=1)
        except aiomqtt.MqttError as error:
            raise BrokerError(self.lost or explain(self._address, error)) from None
        return not getattr(answer, "is_failure", False)

    def flush(self) -> None:
        if self.lost is not None:
            self._client._sock_close()  # It may have opened only after we gave up on it.
            return
        self._batching.write()
        if self._client.want_write() and (sock := self._client.socket()):
            self._loop.add_writer(sock.fileno(), self.flush)

    def close(self) -> None:
        """Disconnects cleanly, so that the broker discards the will."""
        self.on_lost = _ignore
        if self.lost is None and self._client.is_connected():
            self.flush()
            self._client.disconnect()
            self.flush()
        self.drop("it was closed")

    def drop(self, why: str) -> None:
        if self.lost is not None:
            return
        self.lost = f"The connection to the MQTT broker at {self._address} was lost: {why}."
        self._client._sock_close()
        waiters: list[asyncio.Future[Any]] = [self._connected, *self._pending_subscribes.values()]
        for waiter in waiters:
            if not waiter.done():
                waiter.set_exception(HungUp())
                waiter.exception()  # Nobody may be waiting, which asyncio would log.
        self.on_lost()

    async def _wait_for(self, fut: Awaitable[_T], timeout: float | None) -> _T:
        """Unlike the `asyncio.wait_for` of Python 3.11, this never swallows a cancellation."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await fut
        except TimeoutError as error:
            raise aiomqtt.MqttError from error

    def _client_connect(self) -> None:
        if self._address.uses_tls:
            self._client.tls_set_context(self._address.tls_context())
        super()._client_connect()

    def _on_connect(
        self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None
    ) -> None:
        if not self.is_old:
            self.window = min(getattr(properties, "ReceiveMaximum", _WINDOW_MAX), _WINDOW_MAX)
            self.packet_bytes_max = getattr(properties, "MaximumPacketSize", _PACKET_BYTES_MAX)
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_disconnect(
        self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None
    ) -> None:
        why = str(reason_code).lower()
        # Not at once: paho holds a lock during a callback, and takes it again to close the socket.
        self._loop.call_soon(self.drop, "it hung up" if why == "unspecified error" else why)

    def _on_failure(self, disconnected: asyncio.Future[None]) -> None:
        self.drop(f"its answer could not be read ({disconnected.exception()})")

    def _answer(self, number: int, reason: Any) -> None:
        self.on_answer(number, reason)

    def _on_message(self, client: Any, userdata: Any, message: Any) -> None:
        self.on_message(message.topic, message.payload)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        # Until then, paho calls this on the thread that connects.
        is_on_loop = self._connected.done() and self.lost is None and client.is_connected()
        (self._loop.call_soon if is_on_loop else self._loop.call_soon_threadsafe)(self.flush)


async def connect(
    address: BrokerAddress, name: str | None = None, will: aiomqtt.Will | None = None
) -> Connection:
    """Raises `BrokerError`. `name` is the client's id, which ends an earlier connection with it."""
    name, is_old = name or client_name(), False
    while True:
        connection = Connection(address, name, will, is_old)
        try:
            return await connection.__aenter__()
        except BaseException as error:
            connection.close()
            if not isinstance(error, aiomqtt.MqttError | ValueError):
                raise
            if is_old or not is_old_broker(error):
                raise BrokerError(explain(address, error)) from None
        is_old = True


async def subscribe_to(connection: Connection, address: BrokerAddress, namespace: str) -> None:
    """Subscribes to the status and then the alerts, so the retained status arrives first."""
    root = f"watchdog/{events.level(namespace)}"
    await connection.listen(events.status_topic(namespace))
    if not await connection.listen(f"{root}/+/+/+"):
        raise BrokerError(
            f"The MQTT broker at {address} refused the subscription, so no alert can arrive."
            f" Allow this user to read {root}/#."
        )


def client_name() -> str:
    """Every broker must take 23 letters and digits."""
    return f"watchdog{random.SystemRandom().getrandbits(56):014x}"


class Backoff:
    """The pauses between connections: jittered, and short again after one that lasted."""

    def __init__(self) -> None:
        self._seconds = _BACKOFF_SECONDS_MIN

    async def pause(self, connected_for: float) -> None:
        if connected_for >= _STEADY_SECONDS:
            self._seconds = _BACKOFF_SECONDS_MIN
        await asyncio.sleep(random.SystemRandom().uniform(self._seconds / 2, self._seconds))
        self._seconds = min(self._seconds * 2, _BACKOFF_SECONDS_MAX)
