"""Ends one request on an HTTP/2 connection of httpcore's, which has no way to do that itself."""

import math
import sys
import time
from dataclasses import dataclass
from typing import Any

from agents_sdk._util.callback_threads import rest

_CANCEL = 8
# The most that one reset delays other callers. As a rule its request fails far sooner.
_HOLD_SECONDS_MAX = 0.25
_PAUSE_SECONDS = 0.002


def reset(connection: Any, request: Any, stream: int, is_waiting_to_read: bool) -> None:
    """Tells both sides that the other has reset the stream, and lets its thread see that."""
    events, state = connection._events.get(stream), connection._h2_state
    if events is None:
        return
    kind = sys.modules["h2.events"].StreamReset
    if is_new := not any(isinstance(each, kind) for each in events):
        event = kind.__new__(kind)
        event.stream_id, event.error_code, event.remote_reset = stream, _CANCEL, False
        events.insert(0, event)
    if is_waiting_to_read:
        _ReadHold.of(connection).add(stream, request)
    with connection._write_lock:  # Another thread may be emptying the buffer that these go into.
        if is_new:
            state.reset_stream(stream, _CANCEL)
        # The answer wakes whichever thread is reading for them all.
        state.ping(b"watchdog")
    type(connection)._write_outgoing_data(connection, request)


@dataclass
class _Reset:
    request: object
    until: float = math.inf
    """Set at the first read that is held, which may be a round trip away."""


class _ReadHold:
    """Keeps a connection from starting a read until the requests that were reset have failed.

    Their threads queue for a lock, and whoever gets it first would block in a read with it again.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._resets: dict[int, _Reset] = {}

    @classmethod
    def of(cls, connection: Any) -> "_ReadHold":
        hold = getattr(connection._read_incoming_data, "__self__", None)
        return hold if isinstance(hold, cls) else cls(connection)

    def add(self, stream: int, request: object) -> None:
        self._resets[stream] = _Reset(request)
        vars(self._connection).update(
            _read_incoming_data=self._read, _write_outgoing_data=self._write
        )

    def _read(self, request: object) -> list[object]:
        for each in self._pending():
            each.until = min(each.until, time.monotonic() + _HOLD_SECONDS_MAX)
            if each.request is request:
                # An upload that waits for room to send never looks at its stream's events.
                error = sys.modules[type(self._connection).__module__].RemoteProtocolError
                raise error("The session was aborted.")
        return []

    def _write(self, request: object) -> None:
        """It follows each read, outside the lock, so the pause lets the queue move up."""
        if any(each.until < math.inf for each in self._pending()):
            rest(_PAUSE_SECONDS)
        type(self._connection)._write_outgoing_data(self._connection, request)

    def _pending(self) -> list[_Reset]:
        """With none, the hold ends. A reset that it misses just then is sent again."""
        streams, now = self._connection._events, time.monotonic()
        found = [
            e for stream, e in self._resets.copy().items() if stream in streams and now < e.until
        ]
        if not found:
            vars(self._connection).pop("_write_outgoing_data", None)
            vars(self._connection).pop("_read_incoming_data", None)
        return found
