"""Sends a backlog over one connection, with a sliding window. It is driven by callbacks."""

import asyncio
from collections import deque
from typing import Any

import structlog

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.daemon.relay.backlog import STRIKES_MAX, Backlog, Message
from session_watchdog.domain import events
from session_watchdog.mqtt.connection import Connection
from session_watchdog.mqtt.problems import NOT_AUTHORIZED

# When the broker rejects an event this often, shorten its topic, and then cut its payload.
_SHORT_TOPIC_AT, _CUT_AT = 2, 3
QUOTA_WAITS_MAX = 10
_QUOTA_EXCEEDED = 151
_KINDS_MAX = 10_000

log = structlog.get_logger()


class Sender:
    def __init__(self, connection: Connection, backlog: Backlog) -> None:
        self._connection = connection
        self._backlog = backlog
        self._waiting: deque[Message] = deque()
        self._window = max(connection.window - 1, 1)  # One place is left for the status.
        self._is_pump_due = False
        self._accepted_kinds: set[str] = set()
        self._accepted_size = 0
        self.in_flight: dict[int, Message] = {}
        self._is_pausing = self._is_stopped = False
        backlog.on_messages = self._add
        self._add(list(backlog.messages))

    @property
    def refusal(self) -> str | None:
        """Why some events wait, if any do."""
        refused = self._backlog.refused
        return refused.problem if refused else None

    def answer(self, number: int, reason: Any) -> None:
        message = self.in_flight.pop(number, None)
        if message is None:
            return
        if reason.is_failure:
            self._on_refusal(message, reason)
        else:
            message.is_done = True
            self._note_accepted(message)
        # Acknowledgements come in bunches, and so do the writes that follow them.
        if not self._is_pump_due:
            self._is_pump_due = True
            asyncio.get_running_loop().call_soon(self._pump)

    def _on_refusal(self, message: Message, reason: Any) -> None:
        is_quota = reason.value == _QUOTA_EXCEEDED
        message.quota_waits += is_quota
        message.failures += not is_quota
        is_final = message.failures >= STRIKES_MAX or message.quota_waits >= QUOTA_WAITS_MAX
        # An event that was skipped before does not wait for the quota again.
        is_final |= is_quota and message.seq in self._backlog.refused
        if is_final or reason.value == NOT_AUTHORIZED:
            self._skip(message, str(reason).lower())
            return
        sending = {each.seq for each in self.in_flight.values()}
        self._waiting = deque(each for each in self._backlog.messages if each.seq not in sending)
        # Do not pause for each of many rejected events, which would delay the good ones.
        self._is_pausing = is_quota or not self._backlog.refused

    def retry(self) -> None:
        self._is_pausing = False
        self._pump()

    def stop(self) -> None:
        """What is in flight may still be acknowledged, but nothing more is sent."""
        self._backlog.on_messages = lambda messages: None
        self._is_stopped = True

    def count_hang_up(self) -> None:
        """Counts a hang-up against the oldest message in flight, since some brokers refuse so."""
        if message := next(iter(self.in_flight.values()), None):
            message.failures += 1

    def _note_accepted(self, message: Message) -> None:
        backlog = self._backlog
        backlog.refused.was_last = False
        backlog.needs_short_topics |= message.has_short_topic and not message.is_cut
        if backlog.refused.numbers == [message.seq]:
            log.info("publish_accepted", namespace=backlog.term.namespace.name)
        if len(self._accepted_kinds) >= _KINDS_MAX:
            self._accepted_kinds.clear()
        self._accepted_kinds.add(message.kind)
        self._accepted_size = max(self._accepted_size, message.size)

    def _must_wait_for_answer(self) -> bool:
        """Whether the last message is of a new kind or size, so later ones wait for its answer."""
        last = next(reversed(self.in_flight.values()), None)
        return last is not None and (
            last.kind not in self._accepted_kinds or last.size > self._accepted_size
        )

    def _skip(self, message: Message, why: str, hangs_up: bool = False) -> None:
        namespace = self._backlog.term.namespace.name
        problem = (
            f"The broker refuses event {message.seq} ({why}), so it waits in Redis, as will any"
            f" other that is refused. Allow the daemon to write"
            f" watchdog/{events.level(namespace)}/#, in messages of {message.size} bytes."
        )
        if not self._backlog.refused:
            log.error("publish_refused", namespace=namespace, topic=message.topic, problem=problem)
        self._backlog.skip(message, problem, hangs_up)

    def _warn(self, what: str, message: Message, size: int, limit: str) -> None:
        if message.seq not in self._backlog.refused:  # Those come round twice a second.
            namespace, mend = (
                self._backlog.term.namespace.name,
                f"Raise the broker's limit on {limit}.",
            )
            log.warning(what, namespace=namespace, seq=message.seq, bytes=size, mend=mend)

    def _add(self, messages: list[Message]) -> None:
        self._waiting.extend(messages)
        self._pump()

    def _pump(self) -> None:
        self._is_pump_due = False
        connection, waiting = self._connection, self._waiting
        self._backlog.drop_finished()
        # Send a suspect message alone. If it breaks the connection, all behind it would go out
        # twice.
        first = self._backlog.messages[0] if self._backlog.messages else None
        is_suspect = first and (first.failures or first.quota_waits)
        window = 1 if is_suspect else self._window
        while waiting and len(self.in_flight) < window and connection.lost is None:
            if self._is_pausing or self._is_stopped or self._must_wait_for_answer():
                break
            self._send(waiting.popleft())
        connection.flush()
        self._backlog.drop_finished()

    def _send(self, message: Message) -> None:
        if message.is_done:
            return
        if message.failures >= STRIKES_MAX:
            self._skip(message, "it hangs up", hangs_up=True)
            return
        most, needs_short = self._connection.packet_bytes_max, self._backlog.needs_short_topics
        is_long = len(message.topic) > events.SHORT_TOPIC_BYTES and not message.has_short_topic
        if is_long and (needs_short or message.failures >= _SHORT_TOPIC_AT):
            if not needs_short:
                self._warn("topic_shortened", message, len(message.topic), "the length of a topic")
            message.shorten_topic()
        if not message.is_cut and (message.size > most or message.failures >= _CUT_AT):
            self._warn("event_cut", message, message.size, "the size of a message")
            message.cut()
        if message.size > most:
            why = f"it is over the broker's limit of {most} bytes even when cut; raise that limit"
            self._backlog.set_aside(message, BadRecord(why))
        else:
            self.in_flight[self._connection.send(message.topic, message.payload)] = message
