"""Cuts a stream of output into whole lines, in bounded memory."""

from typing import Protocol

LINE_BYTES_MAX = 8 << 20
_HEAD_BYTES = 64


class Listener(Protocol):
    def take_lines(self, lines: bytes) -> None:
        """One or more, with no newline after the last."""

    def take_overlong(self, head: bytes) -> None:
        """A line that was too long to keep has ended."""


class Lines:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.unfinished = bytearray()
        self._is_overlong = False

    def add(self, data: bytes) -> None:
        end, newline, rest = data.partition(b"\n")
        if not self._is_overlong:
            self.unfinished += end
        if len(self.unfinished) > LINE_BYTES_MAX:
            self.unfinished, self._is_overlong = self.unfinished[:_HEAD_BYTES], True
        if not newline:
            return
        whole, newline, last = rest.rpartition(b"\n")
        first, self.unfinished = bytes(self.unfinished), bytearray(last)
        take = self._listener.take_overlong if self._is_overlong else self._listener.take_lines
        self._is_overlong = False
        take(first)
        if newline:
            self._listener.take_lines(whole)
