"""The keeper's one wait: for a message from another thread, for Redis, or for its alarm."""

import select
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from agents_sdk._keeper.beating.line import Line
from agents_sdk._util import sockets
from agents_sdk._util.callback_threads import rest

_SELECT_DESCRIPTORS_MAX = 1024


class _Pair:
    """Closed only when nobody holds it, so that no post can reach a descriptor that was reused."""

    ends: tuple[socket.socket, ...] = ()

    def __init__(self) -> None:
        self.ends = socket.socketpair()
        for each in self.ends:
            each.setblocking(False)

    def __del__(self) -> None:
        for each in self.ends:
            with suppress(OSError):
                each.close()


class Mailbox:
    """If it cannot have its sockets, or loses them, a message waits for the keeper's next turn."""

    def __init__(self) -> None:
        self._messages: deque[tuple[str, Any]] = deque()
        self._pair: _Pair | None = None
        self._is_waiting = False

    def open(self) -> None:
        with suppress(OSError):
            self._pair = _Pair()

    def close(self) -> None:
        self._pair = None

    def post(self, kind: str, content: Any) -> None:
        """From any thread, or a signal's handler."""
        self._messages.append((kind, content))
        if self._is_waiting and (pair := self._pair):
            self._is_waiting = False
            with suppress(OSError):
                sockets.send(pair.ends[1], b"!")

    def take(self) -> Iterator[tuple[str, Any]]:
        for _ in range(len(self._messages)):
            yield self._messages.popleft()

    def wait(self, lines: Sequence[Line], seconds: float) -> None:
        pair = self._pair
        reading = [each.socket for each in lines] + ([pair.ends[0]] if pair else [])
        # Set before the test, so that a message is either seen here or wakes us.
        self._is_waiting = True
        try:
            if not self._messages:
                _wait(reading, [each.socket for each in lines if each.unsent], seconds)
        except (OSError, ValueError):  # The host has closed one, or there is none.
            rest(seconds)
        self._is_waiting = False
        try:
            if pair:
                sockets.receive(pair.ends[0])
        except OSError:
            self.close()


def _wait(reading: list[socket.socket], writing: list[socket.socket], seconds: float) -> None:
    """`poll` rounds up to whole milliseconds, and `select` takes only low descriptors."""
    is_low = all(each.fileno() < _SELECT_DESCRIPTORS_MAX for each in reading)
    if is_low or not hasattr(select, "poll"):
        select.select(reading, writing, [], seconds)
        return
    poll = select.poll()
    for each in reading:
        poll.register(each, select.POLLIN | (select.POLLOUT if each in writing else 0))
    poll.poll(seconds * 1000)
