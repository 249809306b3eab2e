"""Reads events from the log for the sender, and records in Redis how far the broker has got."""

import asyncio
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.daemon.relay.refused import Refused
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.domain import events, fast_json
from session_watchdog.domain.events import decode_event
from session_watchdog.store.batch import Batch
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.store.event_log import (
    SET_ASIDE_MAX,
    Entry,
    events_to_relay,
    last_sent,
    refused_events,
    set_aside,
)
from session_watchdog.store.leader import NotLeader, Term

BATCH_MAX = 500
STRIKES_MAX = 5
_TOPIC_BYTES_MAX = 65_535
_HEADER_BYTES_MAX = 10
_RETRY_SECONDS = 0.1
_MARK_GAP_SECONDS = 0.02
_SHORT_TEXT_MAX = 120
_KEPT_WHOLE = ("id", "epoch", "type", "incidentId", "sessionId", "runId", "service", "snapshotPath")


@dataclass(slots=True)
class Message:
    seq: int
    topic: str
    payload: bytes
    is_done: bool = False
    is_refused: bool = False
    is_cut: bool = False
    has_short_topic: bool = False
    failures: int = 0
    """How often the broker rejected it, perhaps for its size or the length of its topic."""
    quota_waits: int = 0
    """How often the broker answered that its quota was exceeded."""

    @property
    def size(self) -> int:
        return _HEADER_BYTES_MAX + len(self.topic) + len(self.payload)

    @property
    def kind(self) -> str:
        """Its type and service, which is what a broker's rules tell apart."""
        return self.topic.rpartition("/")[0]

    def shorten_topic(self) -> None:
        self.topic, self.has_short_topic = events.short_topic(self.topic), True

    def cut(self) -> None:
        """Leaves the same fields, with lists and labels emptied and long texts shortened."""
        event = decode_event(self.payload)
        for name, value in event.items():
            if isinstance(value, list | dict):
                event[name] = type(value)()
            elif isinstance(value, str) and name not in _KEPT_WHOLE:
                event[name] = value[:_SHORT_TEXT_MAX]
        payload = fast_json.encode({**event, "cut": True})
        self.payload, self.is_cut = min(self.payload, payload, key=len), True


class Backlog:
    """The unsent events of one term. It outlives a connection, so nothing is sent twice."""

    def __init__(self, scanner: Scanner, term: Term) -> None:
        self.term = term
        self.messages: deque[Message] = deque()
        """In order, from the first that is not done."""
        self.acknowledged: int | None = None
        self.refused = Refused()
        self.needs_short_topics = False
        self.read_problem: str | None = None
        self.on_messages: Callable[[list[Message]], None] = lambda messages: None
        self._scanner = scanner
        self._read_to = self._marked = 0
        self._batch = Batch(BATCH_MAX)
        self._gone = 0
        """Refused events that the log has dropped, and that Redis has yet to count as lost."""
        self._has_room = asyncio.Event()
        self._has_moved = asyncio.Event()
        self._aside: deque[Entry] = deque(maxlen=SET_ASIDE_MAX)

    def drop_finished(self) -> None:
        """Drops the finished messages at the front, and advances `acknowledged`."""
        messages = self.messages
        while messages and messages[0].is_done:
            message = messages.popleft()
            # If the broker refuses everything, `acknowledged` stays, so they all count as unsent.
            if not message.is_refused:
                self.refused.remove([message.seq])
                self.acknowledged = max(self.acknowledged or 0, message.seq)
                self._has_moved.set()
        if len(messages) < BATCH_MAX:
            self._has_room.set()

    def skip(self, message: Message, problem: str, hangs_up: bool) -> None:
        """Lets later events go ahead of one that the broker refuses. It is tried again later."""
        message.is_done = message.is_refused = True
        self.refused.add(message.seq, problem, hangs_up, time.monotonic())

    def set_aside(self, message: Message, why: BadRecord) -> None:
        self._scanner.skip_record(f"event {message.seq}", why)
        self._aside.append(Entry(message.seq, message.payload))
        message.is_done = True

    async def keep_reading(self) -> None:
        while True:
            await self._wait_until_fewer_than(BATCH_MAX)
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

    async def _wait_until_fewer_than(self, count: int) -> None:
        while len(self.messages) >= count:
            self._has_room.clear()
            await self._has_room.wait()

    async def keep_marking(self) -> None:
        while True:
            await self._has_moved.wait()
            self._has_moved.clear()
            if not await self.save_position():
                self._has_moved.set()
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_MARK_GAP_SECONDS)

    async def save_position(self) -> bool:
        """Stores how far the broker has acknowledged. Returns False if that failed."""
        namespace, seq = self.term.namespace, self.acknowledged or 0
        refused = self.refused
        changed, gone = {each for each in refused.unstored if each <= seq}, self._gone
        refused.unstored -= changed
        try:
            if seq > self._marked or changed:
                added = {each for each in changed if each in refused}
                await self.term.mark_sent(seq, added, changed - added, gone)
                self._marked, self._gone, changed = seq, self._gone - gone, set()
            while self._aside:
                await set_aside(namespace, self._aside.popleft())
        except (NotLeader, *REDIS_ERRORS):
            return False
        finally:
            refused.unstored |= changed
        return True

    async def _read(self) -> bool:
        namespace = self.term.namespace
        if self.acknowledged is None:
            sent = await last_sent(namespace)
            self.refused.numbers = await refused_events(namespace, sent)
            self.acknowledged = self._read_to = self._marked = sent
        with self._batch.size() as most:
            batch = await events_to_relay(namespace, self._read_to, most)
        await self._retry_refused(has_newer=bool(batch))
        if not self._queue([self._message(*each) for each in batch]):
            return False
        self._read_to = batch[-1].seq
        return len(batch) == most

    def _queue(self, messages: list[Message]) -> bool:
        # After a change of term, these may have been read from another epoch's log.
        if not messages or self._scanner.leadership.term is not self.term:
            return False
        self.messages.extend(messages)
        self.on_messages(messages)
        self.drop_finished()
        return True

    async def _retry_refused(self, has_newer: bool) -> None:
        """Tries a sample of the refused events. Once one is accepted, it resends them all."""
        refused = self.refused
        for seq in refused.to_try(time.monotonic(), has_newer):
            if await self._resend([seq]):
                numbers = list(refused.numbers)
                for start in range(0, len(numbers), BATCH_MAX):
                    await self._resend(numbers[start : start + BATCH_MAX])
                return

    async def _resend(self, numbers: list[int]) -> bool:
        """Returns once the broker has answered, with whether it took any."""
        messages: list[Message] = []
        while numbers:
            with self._batch.size() as most:
                span = numbers[bisect_left(numbers, numbers[0] + most) - 1] - numbers[0] + 1
                found = await events_to_relay(self.term.namespace, numbers[0] - 1, span)
            end = found[-1].seq if found else self._read_to
            self._note_gone(numbers[0], end, {each.seq for each in found})
            wanted = set(numbers)
            messages += [self._message(*each) for each in found if each.seq in wanted]
            numbers = [each for each in numbers if each > end] if found else []
        for message in messages:
            message.failures = (STRIKES_MAX - 1) * self.refused.hangs_up
        if self._queue(messages):
            await self._wait_until_fewer_than(1)
        return any(each.is_done and not each.is_refused for each in messages)

    def _note_gone(self, first: int, last: int, present: set[int]) -> None:
        numbers = self.refused.numbers
        between = numbers[bisect_left(numbers, first) : bisect_left(numbers, last + 1)]
        if gone := [each for each in between if each not in present]:
            # trim.lua counts the dropped events after the last acknowledged one. Count the earlier
            # ones.
            self._gone += sum(each <= self._marked for each in gone)
            self.refused.remove(gone)
            self._has_moved.set()

    def _message(self, seq: int, payload: bytes) -> Message:
        message = Message(seq, "", payload)
        try:
            message.topic = events.topic(self.term.namespace.name, decode_event(payload, seq))
            if len(message.topic) > _TOPIC_BYTES_MAX:
                raise BadRecord("its topic is longer than MQTT allows")
        except BadRecord as error:
            self.set_aside(message, error)
        return message
