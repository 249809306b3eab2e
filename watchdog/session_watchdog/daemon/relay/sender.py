"""Sends a backlog over one connection, through a sliding window. It runs in callbacks alone."""

import asyncio
from collections import deque
from typing import Any

import structlog

from session_watchdog.daemon.relay.backlog import STRIKES_MAX, Backlog, Letter
from session_watchdog.domain import events
from session_watchdog.domain.records import BadRecord
from session_watchdog.mqtt.connection import Connection
from session_watchdog.mqtt.problems import NOT_AUTHORIZED

# What is tried with a letter that fails for no stated cause, by its number of strikes.
_SHORT_TOPIC_AT, _CUT_AT = 2, 3
QUOTA_WAITS_MAX = 10
_QUOTA_EXCEEDED = 151
_KINDS_MAX = 10_000

log = structlog.get_logger()


class Sender:
    def __init__(self, connection: Connection, backlog: Backlog) -> None:
        self._connection = connection
        self._backlog = backlog
        self._waiting: deque[Letter] = deque()
        self._window = max(connection.window - 1, 1)  # One place is left for the status.
        self._is_pump_due = False
        self._accepted_kinds: set[str] = set()
        self._accepted_size = 0
        self.in_flight: dict[int, Letter] = {}
        self._is_pausing = self._is_stopped = False
        backlog.on_letters = self._add
        self._add(list(backlog.letters))

    @property
    def refusal(self) -> str | None:
        """Why some events wait, if any do."""
        refused = self._backlog.refused
        return refused.problem if refused else None

    def answer(self, number: int, reason: Any) -> None:
        letter = self.in_flight.pop(number, None)
        if letter is None:
            return
        if reason.is_failure:
            self._hear_refusal(letter, reason)
        else:
            letter.is_done = True
            self._note_accepted(letter)
        # Acknowledgements come in bunches, and so do the writes that follow them.
        if not self._is_pump_due:
            self._is_pump_due = True
            asyncio.get_running_loop().call_soon(self._pump)

    def _hear_refusal(self, letter: Letter, reason: Any) -> None:
        is_quota = reason.value == _QUOTA_EXCEEDED
        letter.waits += is_quota
        letter.strikes += not is_quota
        is_final = letter.strikes >= STRIKES_MAX or letter.waits >= QUOTA_WAITS_MAX
        # An event that was stepped over has had its time.
        is_final |= is_quota and letter.seq in self._backlog.refused
        if is_final or reason.value == NOT_AUTHORIZED:
            self._step_over(letter, str(reason).lower())
            return
        sending = {each.seq for each in self.in_flight.values()}
        self._waiting = deque(each for each in self._backlog.letters if each.seq not in sending)
        # To pause for each of many bad events would hold the good ones up after all.
        self._is_pausing = is_quota or not self._backlog.refused

    def retry(self) -> None:
        self._is_pausing = False
        self._pump()

    def stop(self) -> None:
        """What is in flight may still be acknowledged, but nothing more is sent."""
        self._backlog.on_letters = lambda letters: None
        self._is_stopped = True

    def blame_hang_up(self) -> None:
        """Some brokers refuse a message only by closing the connection."""
        if letter := next(iter(self.in_flight.values()), None):
            letter.strikes += 1

    def _note_accepted(self, letter: Letter) -> None:
        backlog = self._backlog
        backlog.refused.was_last = False
        backlog.needs_short_topics |= letter.has_short_topic and not letter.is_cut
        if backlog.refused.numbers == [letter.seq]:
            log.info("publish_accepted", namespace=backlog.term.namespace.name)
        if len(self._accepted_kinds) >= _KINDS_MAX:
            self._accepted_kinds.clear()
        self._accepted_kinds.add(letter.kind)
        self._accepted_size = max(self._accepted_size, letter.size)

    def _is_on_trial(self) -> bool:
        """The broker has yet to take a letter like the last. Any sent now could overtake it."""
        last = next(reversed(self.in_flight.values()), None)
        return last is not None and (
            last.kind not in self._accepted_kinds or last.size > self._accepted_size
        )

    def _step_over(self, letter: Letter, why: str, hangs_up: bool = False) -> None:
        namespace = self._backlog.term.namespace.name
        problem = (
            f"The broker refuses event {letter.seq} ({why}), so it waits in Redis, as will any"
            f" other that is refused. Allow the daemon to write"
            f" watchdog/{events.level(namespace)}/#, in messages of {letter.size} bytes."
        )
        if not self._backlog.refused:
            log.error("publish_refused", namespace=namespace, topic=letter.topic, problem=problem)
        self._backlog.step_over(letter, problem, hangs_up)

    def _warn(self, what: str, letter: Letter, size: int, limit: str) -> None:
        if letter.seq not in self._backlog.refused:  # Those come round twice a second.
            namespace, mend = (
                self._backlog.term.namespace.name,
                f"Raise the broker's limit on {limit}.",
            )
            log.warning(what, namespace=namespace, seq=letter.seq, bytes=size, mend=mend)

    def _add(self, letters: list[Letter]) -> None:
        self._waiting.extend(letters)
        self._pump()

    def _pump(self) -> None:
        self._is_pump_due = False
        connection, waiting = self._connection, self._waiting
        self._backlog.settle()
        # If it was the first letter that broke a connection, all behind it would go out twice.
        first = self._backlog.letters[0] if self._backlog.letters else None
        is_wary = first and (first.strikes or first.waits)
        window = 1 if is_wary else self._window
        while waiting and len(self.in_flight) < window and connection.lost is None:
            if self._is_pausing or self._is_stopped or self._is_on_trial():
                break
            self._send(waiting.popleft())
        connection.flush()
        self._backlog.settle()

    def _send(self, letter: Letter) -> None:
        if letter.is_done:
            return
        if letter.strikes >= STRIKES_MAX:
            self._step_over(letter, "it hangs up", hangs_up=True)
            return
        most, needs_short = self._connection.packet_bytes_max, self._backlog.needs_short_topics
        is_long = len(letter.topic) > events.SHORT_TOPIC_BYTES and not letter.has_short_topic
        if is_long and (needs_short or letter.strikes >= _SHORT_TOPIC_AT):
            if not needs_short:
                self._warn("topic_shortened", letter, len(letter.topic), "the length of a topic")
            letter.shorten_topic()
        if not letter.is_cut and (letter.size > most or letter.strikes >= _CUT_AT):
            self._warn("event_cut", letter, letter.size, "the size of a message")
            letter.cut()
        if letter.size > most:
            why = f"it is over the broker's limit of {most} bytes even when cut; raise that limit"
            self._backlog.put_aside(letter, BadRecord(why))
        else:
            self.in_flight[self._connection.send(letter.topic, letter.payload)] = letter
