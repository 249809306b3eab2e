"""Tells systemd how the daemon is doing. Without NOTIFY_SOCKET it does nothing."""

import os
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

_PING_SECONDS_MAX = 1.0


class Notifier:
    def __init__(
        self,
        namespaces: Iterable[str],
        environment: Mapping[str, str] = os.environ,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        address = environment.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._ping_seconds = _ping_seconds(environment)
        self._clock = clock
        self._namespaces = frozenset(namespaces)
        self._awaited = set(self._namespaces)
        self._ping_at = clock()

    def ready(self, status: str) -> None:
        self._send(f"READY=1\nSTATUS={status}")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def scan_finished(self, namespace: str) -> None:
        """Pings systemd once every namespace has been scanned, so one stuck scan stops it."""
        self._awaited.discard(namespace)
        if self._ping_seconds and not self._awaited and (now := self._clock()) >= self._ping_at:
            self._awaited.update(self._namespaces)
            self._ping_at = now + self._ping_seconds
            self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.setblocking(False)
                sender.sendto(message.encode(), self._address)


def _ping_seconds(environment: Mapping[str, str]) -> float | None:
    is_for_us = environment.get("WATCHDOG_PID", "") in ("", str(os.getpid()))
    microseconds = environment.get("WATCHDOG_USEC", "")
    if not is_for_us or not microseconds.isdecimal():
        return None
    return min(int(microseconds) / 1e6 / 4, _PING_SECONDS_MAX)
