"""Splits a streamed reply's bytes into the data of its events."""

import base64
import json
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

EVENT_BYTES_MAX = 64 << 20

# A frame's length, its headers' length, and a checksum. Another checksum ends the frame.
_PRELUDE = struct.Struct(">II4x")
_CHECKSUM_BYTES = 4
_PLAIN_EVENT = re.compile(rb"(?:event:.*+\n)?data: ?(.++)\n\n")


class Events:
    """The first byte tells the format, since a gateway may put any content type on either."""

    def __init__(self) -> None:
        self._format: _ServerSent | _AwsFrames | None = None
        self.is_between = False
        """Whether the bytes so far are whole server-sent events."""

    def feed(self, chunk: bytes) -> Iterable[bytes]:
        if not chunk:
            return ()
        if self._format is None:
            self._format = _AwsFrames() if chunk[0] < ord("\t") else _ServerSent()
        if isinstance(self._format, _AwsFrames):
            return self._format.feed(chunk)
        found = self._format.feed(chunk)
        self.is_between = self._format.is_between
        return found


class _ServerSent:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._is_after_return = False

    @property
    def is_between(self) -> bool:
        return not (self._line or self._data)

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._is_after_return:
            chunk = chunk.removeprefix(b"\n")
        self._is_after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        found: list[bytes] = []
        at = 0
        while at < len(chunk):
            if not (self._line or self._data) and (plain := _PLAIN_EVENT.match(chunk, at)):
                found.append(plain[1].strip())
                at = plain.end()
            else:
                end = chunk.find(b"\n", at) + 1 or len(chunk)
                found += self._read_line(chunk[at:end])
                at = end
        return found

    def _read_line(self, piece: bytes) -> Iterator[bytes]:
        if len(self._line) + len(self._data) < EVENT_BYTES_MAX:
            self._line += piece
        if piece.endswith(b"\n"):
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
