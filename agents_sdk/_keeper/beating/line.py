"""A connection to Redis that never blocks, so that the keeper can use it by itself."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agents_sdk._runtime import sockets
from agents_sdk.wire.address import Node

_INTEGER, _TEXT, _LIST = b":$*"


class Line:
    """Any trouble is an `OSError`, which ends it. redis-py then finds out what is wrong."""

    def __init__(self, connection: Any, node: Node | None) -> None:
        """Takes over a redis-py connection that has logged in."""
        self._connection = connection
        self.node = node
        self.socket: socket.socket = connection._sock
        self.socket.setblocking(False)
        self.unsent = self._unread = b""

    def ask(self, *commands: Iterable[object]) -> None:
        # Not by redis-py: an abort is never raised in the SDK's own frames, but may be in others.
        self.unsent += b"".join(map(_packed, commands))
        self.flush()

    def flush(self) -> None:
        while self.unsent and (count := sockets.send(self.socket, self.unsent)):
            self.unsent = self.unsent[count:]

    def replies(self) -> list[Any]:
        """Those that have come whole since the last call."""
        before = len(self._unread)
        while more := sockets.receive(self.socket):
            self._unread += more
        found: list[Any] = []
        data, at = self._unread, 0
        try:
            while before < len(data) > at:
                reply, at = _parsed(data, at)
                found.append(reply)
        except ValueError:  # The rest is on its way.
            pass
        self._unread = data[at:]
        return found

    def hang_up(self) -> None:
        with suppress(Exception):
            self._connection.disconnect()


def _packed(command: Iterable[object]) -> bytes:
    words = [each if isinstance(each, bytes) else str(each).encode() for each in command]
    return b"*%d\r\n%b" % (len(words), b"".join([b"$%d\r\n%b\r\n" % (len(w), w) for w in words]))


def _parsed(data: bytes, at: int) -> tuple[Any, int]:
    """The RESP2 value at `at`, and where it ends. Raises `ValueError` if it is cut short."""
    end = data.index(b"\r\n", at)
    kind, head, at = data[at], data[at + 1 : end], end + 2
    if kind not in (_TEXT, _LIST, _INTEGER):
        raise ConnectionError("Redis refused a call.")
    number = int(head)
    if kind == _INTEGER:
        return number, at
    if number < 0:
        return None, at
    if kind == _TEXT:
        return data[at : at + number], data.index(b"\r\n", at + number) + 2
    values = []
    for _ in range(number):
        value, at = _parsed(data, at)
        values.append(value)
    return values, at
