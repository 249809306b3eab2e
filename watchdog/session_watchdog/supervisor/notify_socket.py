"""The command's `NOTIFY_SOCKET`. Its messages are forwarded to our own service manager."""

import math
import os
import socket
from contextlib import suppress
from pathlib import Path

_MESSAGE_BYTES_MAX = 4096
_MESSAGES_A_TURN_MAX = 256
# We stay the main process, do the pinging ourselves, and pass no descriptors on.
_NOT_FORWARDED = (b"WATCHDOG", b"MAINPID", b"BARRIER", b"FDSTORE", b"FDNAME", b"FDPOLL")


class Notifications:
    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.setblocking(False)
        self.socket.bind(str(path))
        outer = os.environ.get("NOTIFY_SOCKET", "")
        self._outer = f"\0{outer[1:]}" if outer.startswith("@") else outer
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self._ping_every = int(microseconds) / 4e6 if microseconds.isdecimal() else math.inf
        self._ping_at = -math.inf if self._ping_every < math.inf else math.inf

    def read(self) -> bool:
        """Returns whether the command said that it is making progress."""
        is_alive = False
        with suppress(BlockingIOError):
            for _ in range(_MESSAGES_A_TURN_MAX):
                lines = self.socket.recv(_MESSAGE_BYTES_MAX).splitlines()
                is_alive |= b"WATCHDOG=1" in lines
                self._pass_on(
                    b"\n".join(each for each in lines if not each.startswith(_NOT_FORWARDED))
                )
        return is_alive

    def ping(self, now: float) -> None:
        """Pings the service manager's watchdog, which watches us and not the command."""
        if now >= self._ping_at:
            self._ping_at = now + self._ping_every
            self._pass_on(b"WATCHDOG=1")

    def _pass_on(self, message: bytes) -> None:
        if message and self._outer:
            with suppress(OSError):
                self.socket.sendto(message, self._outer)
