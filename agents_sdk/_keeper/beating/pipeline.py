"""Writes chunks to Redis from the keeper's thread, without waiting for the replies between."""

import math
import time
from collections import deque
from itertools import takewhile
from typing import Any

from agents_sdk._keeper.beating.line import Line
from agents_sdk._keeper.beating.link import Link
from agents_sdk._keeper.beating.outbox import CHUNK_CHARACTERS_MAX, Chunk, Outbox
from agents_sdk.wire.scripts import BEAT

CHARACTERS_UNANSWERED_MAX = 512 << 10
# A reply later than this shows a queue. More beats would lengthen it, where changes could merge.
_KEEPING_UP_SECONDS = 1.0

Reply = tuple[Chunk, list[Any]]


class Pipeline:
    """Without a line, or on a mute one, the first chunk goes to the link's sender.

    That thread tries for as long as it takes, and its reply comes with a new line.
    """

    def __init__(self, link: Link, outbox: Outbox) -> None:
        self._link = link
        self._outbox = outbox
        self.line: Line | None = None
        self._unanswered: deque[tuple[Chunk, float]] = deque()
        """Each chunk on the line, and when it was written."""
        self._characters, self._window = 0, CHUNK_CHARACTERS_MAX
        self._written = self._announced = 0
        """The numbers of the last chunk on this line, and of the last on any."""
        self._heard_at = -math.inf
        self._handed: Chunk | None = None
        """The chunk that the sender has."""
        self._has_failed = False

    def has_room(self) -> bool:
        """Whether a beat that began now would be on its way at once."""
        chunks, unanswered = self._outbox.chunks, self._unanswered
        if not chunks:
            return True
        is_keeping_up = unanswered and time.monotonic() < unanswered[0][1] + _KEEPING_UP_SECONDS
        return bool(is_keeping_up) and self._handed is None and chunks[-1].number == self._written

    def send(self) -> None:
        chunks, now = self._outbox.chunks, time.monotonic()
        if not chunks:
            return
        if self.line is not None:
            try:
                self._write(self.line, now)
            except OSError:
                self._lose_line()
        if self._handed is None and (self.line is None or self._is_mute(now)):
            if self.line is not None:
                self._link.doubt(self.line)
            self._handed = chunks[0]
            self._announce(chunks[0])
            self._link.send(chunks[0], has_failed=self._has_failed or bool(self._unanswered))

    def replies(self) -> list[Reply]:
        """Those that have come on the line."""
        if self.line is None:
            return []
        try:
            found = self.line.replies()
        except OSError:
            self._lose_line()
            return []
        return [(self._answered(), [each[0].decode(), *each[1:]]) for each in found]

    def hear_sender(self, chunk: Chunk, line: Line | None) -> None:
        """The sender has got a reply to this chunk."""
        if chunk is self._handed:
            self.hang_up()
            self.line, self._handed, self._has_failed = line, None, False
        elif line is not None:
            line.hang_up()

    def hang_up(self) -> None:
        line, self.line = self.line, None
        self._unanswered.clear()
        self._characters, self._window, self._written = 0, CHUNK_CHARACTERS_MAX, 0
        if line is not None:
            line.hang_up()

    def _write(self, line: Line, now: float) -> None:
        self._link.check_node(line)
        awaited = self._unanswered[0][0].number if self._unanswered else self._written + 1
        if self._outbox.chunks[0].number < awaited:
            raise ConnectionError("The keeper has failed to take a reply.")
        line.flush()
        new = [*takewhile(lambda each: each.number > self._written, reversed(self._outbox.chunks))]
        while new and self._characters < self._window:
            self._announce(chunk := new.pop())
            self._unanswered.append((chunk, now))
            self._characters, self._written = self._characters + len(chunk.text), chunk.number
            line.ask(self._link.script_command(BEAT, chunk.text))

    def _announce(self, chunk: Chunk) -> None:
        if chunk.number > self._announced:
            self._announced = chunk.number
            self._link.notices.filing(chunk.filed)

    def _is_mute(self, now: float) -> bool:
        waiting = self._unanswered
        return bool(waiting) and now >= max(waiting[0][1], self._heard_at) + self._link.patience

    def _answered(self) -> Chunk:
        chunk, written_at = self._unanswered.popleft()
        self._heard_at = time.monotonic()
        self._characters -= len(chunk.text)
        # As in TCP's slow start, so that a slow link is never given a long queue.
        wider = min(self._window + len(chunk.text), CHARACTERS_UNANSWERED_MAX)
        is_prompt = self._heard_at < written_at + _KEEPING_UP_SECONDS
        self._window = wider if is_prompt else CHUNK_CHARACTERS_MAX
        if chunk is self._handed:
            self._handed = None
            self._link.take_back()
        return chunk

    def _lose_line(self) -> None:
        assert self.line is not None
        self._link.doubt(self.line)
        self._has_failed = True
        self.hang_up()
