"""Tells the chunks of a response that are progress from those that only keep it alive."""

import re
import zlib
from collections.abc import Iterable
from typing import Any

INFLATED_BYTES_MAX = 1 << 20

_FIELD = re.compile(rb"[\r\n][^:\r\n]")
_WHOLE_COMMENTS = re.compile(rb"(?::[^\r\n]*+[\r\n]++)++")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Body:
    """One response's. A chunk that cannot be read counts as progress."""

    _is_events = False
    _is_opaque = False
    _inflater: Any = None
    _line_start = b"\n"
    """Stands for the start of the line that the last chunk left unfinished."""

    def __init__(self, headers: Iterable[Any]) -> None:
        encoding = "identity"
        for name, value in headers:
            if len(name) == len("content-type") and _text(name) == "content-type":
                self._is_events = _text(value).startswith("text/event-stream")
            elif len(name) == len("content-encoding") and _text(name) == "content-encoding":
                encoding = _text(value)
        if self._is_events and encoding in ("gzip", "deflate"):
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        elif encoding != "identity":
            # An empty chunk too: the compressor has kept what it was given for later.
            self._is_opaque = True

    def is_progress(self, chunk: bytes) -> bool:
        if self._inflater is not None:
            chunk = self._inflated(chunk)
            if not chunk:
                return True
        if self._is_opaque or not isinstance(chunk, bytes | bytearray | memoryview):
            return True
        if not chunk:
            return False
        if self._is_events:
            return self._has_field(bytes(chunk))
        # Events that were sent under another type. Here a colon alone may be a model's token.
        return not (chunk[-2:] in (b"\n\n", b"\r\n") and _WHOLE_COMMENTS.fullmatch(chunk))

    def _has_field(self, chunk: bytes) -> bool:
        is_in_field = self._line_start not in (b"\n", b"\n:")
        text = self._line_start + chunk
        last_line = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._line_start = b"\n" + text[last_line : last_line + 1]
        return is_in_field or _FIELD.search(text) is not None

    def _inflated(self, chunk: bytes) -> bytes:
        inflater = self._inflater
        try:
            text: bytes = inflater.decompress(chunk, INFLATED_BYTES_MAX)
        except (zlib.error, TypeError):
            text, inflater = b"", None
        if inflater is None or inflater.unconsumed_tail or inflater.unused_data:
            self._inflater, self._is_opaque = None, True
        return text


def _text(value: bytes | str) -> str:
    return (value if isinstance(value, str) else str(value, "latin-1")).strip().lower()
