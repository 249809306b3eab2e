"""The daemon's log, on standard error: readable on a terminal, one JSON object a line otherwise."""

import json
import logging
import os
import re
import select
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import structlog
from structlog.typing import EventDict

from agents_sdk.wire.address import without_password
from session_watchdog.util.text import printable
from session_watchdog.util.wall_clock import now_as_text

BACKLOG_LINES_MAX = 50_000
_LINES_A_WRITE_MAX = 500
_GATHER_SECONDS = 0.01
_FLUSH_SECONDS = 1.0
_URL = re.compile(r"\w://\S+")
_COLOURS = {"warning": "33", "error": "31", "critical": "31"}

_Render = Callable[[EventDict], str]


def as_json(entry: EventDict) -> str:
    return json.dumps(entry)


def as_text(entry: EventDict, colour: bool = False) -> str:
    def styled(text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if colour else text

    facts = dict(entry)
    when, level = datetime.fromisoformat(facts.pop("time")).astimezone(), facts.pop("level")
    traceback = facts.pop("exception", "")
    words = [
        styled(f"{when:%H:%M:%S}", "2"),
        styled(f"{level:7}", _COLOURS.get(level, "32")),
        styled(printable(facts.pop("event")), "1"),
    ]
    for key, value in facts.items():
        if value is not None:
            text = printable(value)
            words.append(styled(f"{key}=", "2") + (f'"{text}"' if " " in text else text))
    return "\n    ".join([" ".join(words), *map(printable, traceback.splitlines())])


def _safe(value: Any) -> Any:
    """A copy that is safe to pass to the writer's thread, with passwords removed from URLs."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [_safe(each) for each in value]
    text = str(value)
    return _URL.sub(lambda url: without_password(url[0]), text) if "://" in text else text


def _entry(level: str, facts: EventDict) -> EventDict:
    level = "error" if level == "exception" else level
    entry: EventDict = {"time": now_as_text(), "level": level, "event": None}
    for key, value in facts.items():
        entry[key] = value if type(value) is str and "://" not in value else _safe(value)
    return entry


class Writer:
    """Writes on a thread, since a reader that stalls must not stall the scan."""

    def __init__(self, descriptor: int, render: _Render) -> None:
        self._descriptor = descriptor
        self._render = render
        self._backlog: deque[EventDict] = deque()
        self._dropped = 0
        self._closing = threading.Event()
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def add(self, level: str, facts: EventDict) -> None:
        if len(self._backlog) >= BACKLOG_LINES_MAX:
            self._dropped += 1
        else:
            self._backlog.append(_entry(level, facts))
        if not self._wake.is_set():
            self._wake.set()

    def close(self, seconds: float = _FLUSH_SECONDS) -> None:
        self._closing.set()
        self._wake.set()
        self._thread.join(seconds)

    def _run(self) -> None:
        reported = 0
        while self._backlog or not self._closing.is_set():
            if not self._backlog:
                self._wake.wait()
                # Lines come in bunches, and a wake-up for each would take the GIL from the scan.
                self._closing.wait(_GATHER_SECONDS)
                self._wake.clear()
            count = min(len(self._backlog), _LINES_A_WRITE_MAX)
            self._write([self._backlog.popleft() for _ in range(count)])
            if not self._backlog and (unreported := self._dropped - reported):
                reported += unreported
                self._write([_entry("warning", {"event": "log_dropped", "lines": unreported})])

    def _write(self, entries: list[EventDict]) -> None:
        rest = "".join(f"{self._render(each)}\n" for each in entries).encode()
        # If the reader has gone or the disk is full, drop the lines and keep running.
        with suppress(OSError):
            while rest:
                select.select([], [self._descriptor], [])
                with suppress(BlockingIOError):
                    rest = rest[os.write(self._descriptor, rest) :]


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        facts = {"logger": record.name, "message": record.getMessage(), "exc_info": record.exc_info}
        structlog.get_logger().log(min(record.levelno // 10 * 10, 50), "library_said", **facts)


@contextmanager
def to_standard_error() -> Iterator[None]:
    """Takes over structlog, the standard library's logging and warnings, and flushes at the end."""
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    writer = Writer(2, (lambda entry: as_text(entry, colour)) if os.isatty(2) else as_json)

    def hand_over(_logger: object, level: str, facts: EventDict) -> str:
        writer.add(level, facts)
        raise structlog.DropEvent

    structlog.configure(
        processors=[structlog.processors.format_exc_info, hand_over],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Libraries(logging.WARNING)], force=True)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        writer.close()
