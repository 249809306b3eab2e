"""Answers `session-watchdog probe`. The keeper does it, so a frozen process gives no answer."""

import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from agents_sdk._util.sockets import is_readable
from agents_sdk.wire import encode
from agents_sdk.wire.vitals import Address, Vitals

PROBES_WAITING_MAX = 64
_LOOK_SECONDS = 0.2


class ProbeSocket:
    def __init__(self, service: str, holder_id: str, vitals: Callable[[], Vitals]) -> None:
        self._service = service
        self._holder_id = holder_id
        self._vitals = vitals
        self._socket: socket.socket | None = None
        self._look_at = 0.0

    def open(self) -> None:
        if sys.platform != "linux":
            return
        try:
            self._socket = listener = socket.socket(socket.AF_UNIX)
            listener.setblocking(False)
            listener.bind(Address.of_this_process(self._service, self._holder_id).name)
            listener.listen(PROBES_WAITING_MAX)
        except OSError:
            self.close()

    def answer(self) -> None:
        if (listener := self._socket) is None or time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + _LOOK_SECONDS
        for _ in range(PROBES_WAITING_MAX if is_readable(listener) else 0):
            try:
                connection, _address = listener.accept()
            except OSError:
                return
            with connection, suppress(OSError):
                reply = encode(vars(self._vitals())).encode(errors="replace")
                connection.send(reply, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def close(self) -> None:
        listener, self._socket = self._socket, None
        if listener is not None:
            with suppress(OSError):
                listener.close()
