"""Reads what Codex and Gemini CLI save as they work, since they print no usage until the end."""

import json
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from agents_sdk.lowlevel.coding import Reader
from session_watchdog.supervisor.lines import Lines

_LOOK_SECONDS = 0.25
_READ_BYTES = 1 << 20
# Ahead of the first line, since the agent may have had its first reply by the time that is read.
_STARTED = datetime.now(UTC)


class Transcript:
    def __init__(self, reader: Reader, session: str) -> None:
        self._reader, self._session = reader, session
        self._path: Path | None = None
        self._offset = 0
        self._lines = Lines(self)
        self._look_at = -math.inf

    def read(self, is_urgent: bool = False) -> None:
        if time.monotonic() < self._look_at and not is_urgent:
            return
        self._look_at = time.monotonic() + _LOOK_SECONDS
        with suppress(OSError, RuntimeError):  # The latter, for a user with no home.
            self._path = self._path or max(self._reader.transcripts(self._session), default=None)
            if self._path is not None:
                with self._path.open("rb") as file:
                    file.seek(self._offset)
                    while data := file.read(_READ_BYTES):
                        self._offset += len(data)
                        self._lines.add(data)

    def take_lines(self, lines: bytes) -> None:
        for line in lines.split(b"\n"):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                entry = json.loads(line)
                # A session that the user resumed has been paid for up to here.
                if datetime.fromisoformat(entry["timestamp"]) >= _STARTED:
                    self._reader.read_transcript(entry)

    def take_overlong(self, head: bytes) -> None:
        """The entries with usage are short."""
