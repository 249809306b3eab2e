"""Makes a paho client read and write many packets in one system call.

For each message, paho makes one write, three reads for its acknowledgement, and the objects with
which to send it again. The relay sends again from the event log, so it needs none of those.
"""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from paho.mqtt.client import PUBACK, PUBLISH
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

_READ_BYTES = 1 << 16
_AT_LEAST_ONCE = 0b10
_NO_PROPERTIES = b"\0"


class Batching:
    """Replaces three methods of `client`, which still connects, subscribes and pings."""

    def __init__(self, client: Any, is_old: bool, on_answer: Callable[[int, Any], None]) -> None:
        self._client = client
        self._properties = b"" if is_old else _NO_PROPERTIES
        self._on_answer = on_answer
        self._unsent: list[bytes] = []
        self._unread, self._position, self._may_receive = b"", 0, False
        self._paho_read, self._paho_receive = client.loop_read, client._sock_recv
        client.loop_read, client._sock_recv = self._read, self._receive
        client._handle_pubackcomp = self._handle_answer

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def publish(self, topic: str, payload: bytes, retain: bool) -> int:
        """Adds a message at QoS 1 to the next write, and returns its number."""
        number: int = self._client._mid_generate()
        name = topic.encode()
        header = len(name).to_bytes(2) + name + number.to_bytes(2) + self._properties
        start = bytearray([PUBLISH | _AT_LEAST_ONCE | retain])
        self._client._pack_remaining_length(start, len(header) + len(payload))
        self._unsent += bytes(start), header, payload
        return number

    def write(self) -> None:
        """Writes what the socket will take. paho keeps the rest."""
        client = self._client
        if self._unsent:
            # A view, since paho slices off what is left after each partial write.
            packets, self._unsent = memoryview(b"".join(self._unsent)), []
            client._packet_queue(PUBLISH, packets, 0, 1)
        if len(client._out_packet) > 1:
            with _corked(client.socket()):
                client.loop_write()
        else:
            client.loop_write()

    def _read(self) -> MQTTErrorCode:
        """Handles all that one read brings. It reads only once, so a flood cannot hold the loop."""
        self._may_receive = True
        while True:
            result: MQTTErrorCode = self._paho_read()
            if not (result or self._client._in_packet["command"]):
                self._read_whole_answers()
            if result or self._position == len(self._unread):
                return result

    def _read_whole_answers(self) -> None:
        """Takes the bare acknowledgements that come next, which paho would read byte by byte."""
        unread = self._unread
        while len(packet := unread[self._position : self._position + 4]) == 4:
            if packet[0] != PUBACK or packet[1] != 2:
                break
            self._position += 4
            self._on_answer(packet[2] << 8 | packet[3], _reason(0))

    def _receive(self, most: int) -> bytes:
        if self._position == len(self._unread):
            if not self._may_receive:
                raise BlockingIOError
            self._may_receive = False
            self._unread, self._position = self._paho_receive(_READ_BYTES), 0
        piece = self._unread[self._position : self._position + most]
        self._position += len(piece)
        return piece

    def _handle_answer(self, kind: str) -> MQTTErrorCode:
        """A PUBACK has the message's number, and then in MQTT 5 perhaps a reason and properties."""
        body = self._client._in_packet["packet"]
        if kind != "PUBACK" or len(body) < 2:
            return MQTTErrorCode.MQTT_ERR_PROTOCOL
        self._on_answer(int.from_bytes(body[:2]), _reason(body[2] if len(body) > 2 else 0))
        return MQTTErrorCode.MQTT_ERR_SUCCESS


@cache
def _reason(code: int) -> ReasonCode:
    return ReasonCode(PacketTypes.PUBACK, identifier=code)


@contextmanager
def _corked(connection: Any) -> Iterator[None]:
    """Merges paho's own writes, such as a subscriber's acknowledgements, into fewer TCP packets."""

    def cork(is_on: bool) -> None:
        with suppress(AttributeError, OSError):  # Not Linux, or no longer connected.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, is_on)

    cork(True)
    try:
        yield
    finally:
        cork(False)
