"""Reads the command's output as it passes: for the tail, and for a coding agent's steps."""

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress

from agents_sdk.lowlevel.coding import FORMATS, Reader
from agents_sdk.wire import Json
from session_watchdog.supervisor.coding import summaries
from session_watchdog.supervisor.coding.command_lines import CommandLine
from session_watchdog.supervisor.coding.processes import AgentProcesses
from session_watchdog.supervisor.coding.transcript import Transcript
from session_watchdog.supervisor.lines import Lines
from session_watchdog.supervisor.tail import Tail
from session_watchdog.supervisor.tree import Tree

# Each format's first line has one of these, so other output is never parsed.
_MARKS = b'"session_id"', b'"thread.started"'
_SESSION_ID = re.compile(r"\w[\w.-]*")
_TEXT_BYTES_MAX = 4096


class Follower:
    """Any thread may call it."""

    def __init__(
        self, tree: Tree, command_line: CommandLine | None, say: Callable[[str], None]
    ) -> None:
        self._tree, self._command_line, self._say = tree, command_line, say
        self._lock = threading.RLock()
        self._tail = Tail()
        self._streams: list[Lines] = []
        self._follow: Callable[[type[Reader]], Reader] | None = None
        self._reads_transcripts = False
        self._transcript: Transcript | None = None
        self._reader: Reader | None = None
        self.program: str | None = None
        """The agent whose lines have been seen."""
        self.session = ""
        """Its own id."""
        self.processes: AgentProcesses | None = None
        """Set while its lines are made into steps."""

    def make_steps(self, follow: Callable[[type[Reader]], Reader], has_budget: bool) -> None:
        self._follow, self._reads_transcripts = follow, has_budget

    def new_stream(self) -> Callable[[bytes], None]:
        self._streams.append(lines := Lines(self))
        return lines.add

    @property
    def is_mid_line(self) -> bool:
        return bool(self._streams[0].unfinished)

    @property
    def is_reading(self) -> bool:
        """On another thread. The first bill takes a while, since it loads the price list."""
        if is_free := self._lock.acquire(blocking=False):
            self._lock.release()
        return not is_free

    @property
    def status(self) -> int | None:
        """What the agent's result calls for, once it has nothing more to do."""
        return self._reader.status if self._reader and self.processes else None

    @property
    def is_agent_at_work(self) -> bool:
        """Then its lines say what is progress, and mere output is none."""
        return self.processes is not None and self.status is None

    def last_lines(self) -> list[str]:
        unfinished = [bytes(each.unfinished) for each in self._streams]
        return self._tail.shown(map(summaries.of_text, unfinished) if self.program else unfinished)

    def take_lines(self, lines: bytes) -> None:
        if self.program is None and not any(each in lines for each in _MARKS):
            self._tail.add(lines)
            return
        with self._lock:
            for line in lines.split(b"\n"):
                self._take(line)

    def take_overlong(self, head: bytes) -> None:
        with self._lock:
            self._tail.add_once(summaries.UNREAD)
            if self._reader and self.processes and b'{"' in head:
                self._reader.miss_line()

    def _take(self, data: bytes) -> None:
        text, line = _parsed(data)
        if line is not None:
            self._notice_start(line)
        if self.program is None and not (line and "session_id" in line and "subtype" in line):
            self._tail.add(data)
            return
        reader = self._reader if self.processes else None
        if text.strip():
            self._tail.add(summaries.of_text(text))
            if reader and text.startswith(b'{"'):
                reader.miss_line()
            elif self.processes and self.status is not None and not self.processes.is_known:
                self.stop_following()  # Whatever printed the agent's lines has more to do.
            elif reader:
                reader.read_text(text[:_TEXT_BYTES_MAX].decode(errors="replace"))
        if line is not None:
            self._tail.add_once(summaries.of_line(line))
            if reader and self.processes:
                if self._transcript and ("usage" in line or "stats" in line):
                    self._transcript.read(is_urgent=True)
                reader.read(line)

    def _notice_start(self, line: Json) -> None:
        for format in FORMATS:
            if _SESSION_ID.fullmatch(session := format.session_opened_by(line)):
                if self._follow is not None:
                    self._start(self._follow, format, session)
                self.program, self.session = format.program, session

    def _start(
        self, follow: Callable[[type[Reader]], Reader], format: type[Reader], session: str
    ) -> None:
        is_same = (format.program, session) == (self.program, self.session)
        if not is_same and self.processes and self.status is None and self.processes.are_there():
            self._say(
                "Several agents write to this output, so their steps cannot be told apart, and any"
                " output counts as progress. Give each agent a `run` of its own."
            )
            self.stop_following()
            self._follow = None
            return
        if not is_same or self._reader is None:
            self.stop_following()
            self._reader = reader = follow(format)
            reader.main.model = self._command_line.model if self._command_line else ""
            self._transcript = Transcript(reader, session) if self._reads_transcripts else None
        if not (self.processes and self.processes.are_there()):
            self.processes = AgentProcesses(self._tree, format.program)

    def review(self) -> None:
        # Whoever has the lock may be waiting for the price list to load.
        if self.processes and self._lock.acquire(blocking=False):
            try:
                if self._transcript:
                    self._transcript.read()
                if self.processes and self._tree.status is None and self.processes.has_left():
                    self.stop_following()
            finally:
                self._lock.release()

    def stop_following(self, failed: bool = False) -> str | None:
        """Until the next agent starts. Returns the name of a tool that was open."""
        with self._lock:
            reader, self.processes = self._reader, None
            if reader is None:
                return None
            tool = reader.last_tool()
            reader.close(failed)
            reader.bill.forget_replies()
            return tool


def _parsed(data: bytes) -> tuple[bytes, Json | None]:
    """Its text, and the line of JSON that it ends with. stderr may have begun the line."""
    if (start := data.find(b'{"')) >= 0:
        with suppress(ValueError, RecursionError):
            return data[:start], json.loads(data[start:].decode(errors="replace"))
    return data, None
