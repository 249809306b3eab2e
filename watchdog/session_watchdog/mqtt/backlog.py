"""One term's events on their way from the log to the broker, and the mark of how far they came."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from agents_sdk.wire import encode
from session_watchdog import events
from session_watchdog.mqtt.event import decode_event
from session_watchdog.records import BadRecord
from session_watchdog.scanner import Scanner
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.store.leader import Deposed, Term
from session_watchdog.store.log import SET_ASIDE_MAX, Entry, events_after, last_sent, set_aside

BATCH_MAX = 500
_TOPIC_BYTES_MAX = 65_535
_HEADER_BYTES_MAX = 10
_RETRY_SECONDS = 0.1
_MARK_GAP_SECONDS = 0.02
_SHORT_TEXT_MAX = 120
_KEPT_WHOLE = ("id", "epoch", "type", "incidentId", "sessionId", "runId", "service", "snapshotPath")


@dataclass(slots=True)
class Letter:
    seq: int
    topic: str
    payload: bytes
    is_done: bool = False
    is_cut: bool = False
    strikes: int = 0
    """How often the broker would not take it, for a reason that may be its size."""

    @property
    def size(self) -> int:
        return _HEADER_BYTES_MAX + len(self.topic) + len(self.payload)

    @property
    def kind(self) -> str:
        """Its type and service, which is what a broker's rules tell apart."""
        return self.topic.rpartition("/")[0]

    def cut(self) -> None:
        """Leaves the same fields, with lists and labels emptied and long texts shortened."""
        event = decode_event(self.payload)
        for name, value in event.items():
            if isinstance(value, list | dict):
                event[name] = type(value)()
            elif isinstance(value, str) and name not in _KEPT_WHOLE:
                event[name] = value[:_SHORT_TEXT_MAX]
            elif isinstance(value, float):
                event[name] = None  # No field is one, and NaN cannot be written back.
        payload = encode({**event, "cut": True}).encode(errors="replace")
        self.payload, self.is_cut = min(self.payload, payload, key=len), True


class Backlog:
    """It outlives a connection, so what the broker has acknowledged is not sent again."""

    def __init__(self, scanner: Scanner, term: Term) -> None:
        self.term = term
        self.letters: deque[Letter] = deque()
        """In order, from the first that is not done."""
        self.acknowledged: int | None = None
        self.read_problem: str | None = None
        self.on_letters: Callable[[list[Letter]], None] = lambda letters: None
        self._scanner = scanner
        self._read_to = self._marked = 0
        self._has_room = asyncio.Event()
        self._has_moved = asyncio.Event()
        self._aside: deque[Entry] = deque(maxlen=SET_ASIDE_MAX)

    def settle(self) -> None:
        """To be called once letters are done."""
        letters = self.letters
        while letters and letters[0].is_done:
            self.acknowledged = letters.popleft().seq
            self._has_moved.set()
        if len(letters) < BATCH_MAX:
            self._has_room.set()

    def put_aside(self, letter: Letter, why: BadRecord) -> None:
        self._scanner.complain(f"event {letter.seq}", why)
        self._aside.append(Entry(letter.seq, letter.payload))
        letter.is_done = True

    async def keep_reading(self) -> None:
        while True:
            while len(self.letters) >= BATCH_MAX:
                self._has_room.clear()
                await self._has_room.wait()
            self._scanner.events_appended.clear()
            try:
                has_more = await self._read()
            except REDIS_ERRORS as error:
                self.read_problem = str(error) or type(error).__name__
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self.read_problem = None
            if not has_more:
                await self._scanner.events_appended.wait()

    async def keep_marking(self) -> None:
        while True:
            await self._has_moved.wait()
            self._has_moved.clear()
            if not await self.mark():
                self._has_moved.set()
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_MARK_GAP_SECONDS)

    async def mark(self) -> bool:
        """Returns whether Redis now knows how far the broker has acknowledged."""
        namespace, seq = self.term.namespace, self.acknowledged or 0
        try:
            if seq > self._marked:
                await self.term.mark_sent(seq)
                self._marked = seq
            while self._aside:
                await set_aside(namespace, self._aside.popleft())
        except (Deposed, *REDIS_ERRORS):
            return False
        return True

    async def _read(self) -> bool:
        namespace = self.term.namespace
        if self.acknowledged is None:
            self.acknowledged = self._read_to = self._marked = await last_sent(namespace)
        batch = await events_after(namespace, self._read_to, BATCH_MAX)
        if self._scanner.leadership.term is not self.term:
            return False  # The batch may be from the middle of another epoch's log.
        if batch:
            self._read_to = batch[-1].seq
            letters = [self._letter(*each) for each in batch]
            self.letters.extend(letters)
            self.on_letters(letters)
            self.settle()
        return len(batch) == BATCH_MAX

    def _letter(self, seq: int, payload: bytes) -> Letter:
        letter = Letter(seq, "", payload)
        try:
            event = {"service": None, "sessionId": None, **decode_event(payload, seq)}
            letter.topic = events.topic(self.term.namespace.name, event)
            if len(letter.topic) > _TOPIC_BYTES_MAX:
                raise BadRecord("its topic is longer than MQTT allows")
        except BadRecord as error:
            self.put_aside(letter, error)
        return letter
