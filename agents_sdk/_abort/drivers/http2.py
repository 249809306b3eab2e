"""Ends one request on an HTTP/2 connection of httpcore's, which has no way to do that itself."""

import sys
import time
from typing import Any

from agents_sdk._util.callback_threads import rest

_CANCEL = 8
# Longer than a round trip. The hold ends as soon as the request has failed.
_HOLD_SECONDS_MAX = 1.0
_PAUSE_SECONDS = 0.002


def reset(connection: Any, request: Any, stream: int, is_waiting_to_read: bool) -> None:
    """Tells both sides that the other has reset the stream."""
    events, state = connection._events.get(stream), connection._h2_state
    if events is None:
        return
    kind = sys.modules["h2.events"].StreamReset
    if not any(isinstance(each, kind) for each in events):
        event = kind.__new__(kind)
        event.stream_id, event.error_code, event.remote_reset = stream, _CANCEL, False
        events.insert(0, event)
        state.reset_stream(stream, _CANCEL)
    if is_waiting_to_read:
        _ReadHold.of(connection).add(stream, request)
    # The answer wakes whichever thread is reading for them all.
    state.ping(b"watchdog")
    type(connection)._write_outgoing_data(connection, request)


class _ReadHold:
    """Keeps a connection from starting a read until the requests that were reset have failed.

    Their threads queue for a lock, and whoever gets it first would block in a read with it again.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._reset: dict[int, tuple[object, float]] = {}

    @classmethod
    def of(cls, connection: Any) -> "_ReadHold":
        hold = getattr(connection._read_incoming_data, "__self__", None)
        return hold if isinstance(hold, cls) else cls(connection)

    def add(self, stream: int, request: object) -> None:
        self._reset[stream] = request, time.monotonic() + _HOLD_SECONDS_MAX
        vars(self._connection).update(
            _read_incoming_data=self._read, _write_outgoing_data=self._write
        )

    def _read(self, request: object) -> list[object]:
        connection, now = self._connection, time.monotonic()
        open_ = [
            each for stream, each in self._reset.copy().items() if stream in connection._events
        ]
        if any(request is each for each, _ in open_):
            # An upload that waits for room to send never looks at its stream's events.
            error = sys.modules[type(connection).__module__].RemoteProtocolError
            raise error("The session was aborted.")
        if all(now >= until for _, until in open_):
            vars(connection).pop("_read_incoming_data", None)
            vars(connection).pop("_write_outgoing_data", None)
        return []

    def _write(self, request: object) -> None:
        """It follows each read, outside the lock, so the pause lets the queue move up."""
        rest(_PAUSE_SECONDS)
        type(self._connection)._write_outgoing_data(self._connection, request)
