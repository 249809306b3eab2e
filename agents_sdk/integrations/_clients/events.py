"""Splits a streamed reply's bytes into the data of its events."""

import base64
import json
import struct
from collections.abc import Iterator
from contextlib import suppress

EVENT_BYTES_MAX = 64 << 20

# A frame's length, its headers' length, and a checksum. Another checksum ends the frame.
_PRELUDE = struct.Struct(">II4x")
_CHECKSUM_BYTES = 4


class Events:
    """The first byte tells the format, since a gateway may put any content type on either."""

    def __init__(self) -> None:
        self._format: _ServerSent | _AwsFrames | None = None

    @property
    def is_between(self) -> bool:
        """Whether the bytes so far are whole server-sent events."""
        return isinstance(self._format, _ServerSent) and self._format.is_between

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if not chunk:
            return iter(())
        if self._format is None:
            self._format = _AwsFrames() if chunk[0] < ord("\t") else _ServerSent()
        return self._format.feed(chunk)


class _ServerSent:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()

    @property
    def is_between(self) -> bool:
        return not (self._line or self._data)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for piece in chunk.splitlines(keepends=True):
            if len(self._line) + len(self._data) < EVENT_BYTES_MAX:
                self._line += piece
            if piece.endswith((b"\n", b"\r")):
                line, self._line = self._line, bytearray()
                if line.startswith(b"data:"):
                    self._data += line[5:]
                elif self._data and not line.strip():
                    data, self._data = self._data, bytearray()
                    yield bytes(data.strip())


class _AwsFrames:
    """Bedrock's binary event stream. The client checks the checksums."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        unread = self._unread
        unread += chunk
        while len(unread) >= _PRELUDE.size:
            length, headers = _PRELUDE.unpack_from(unread)
            start, end = _PRELUDE.size + headers, length - _CHECKSUM_BYTES
            if not start <= end < EVENT_BYTES_MAX:
                unread.clear()
                raise ValueError("The bytes are not an AWS event stream.")
            if len(unread) < length:
                return
            payload = bytes(unread[start:end])
            del unread[:length]
            # The model's own event is inside. A frame of an error has none.
            with suppress(ValueError, KeyError, TypeError):
                payload = base64.b64decode(json.loads(payload)["bytes"])
            yield payload
