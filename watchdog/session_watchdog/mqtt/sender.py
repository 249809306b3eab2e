"""Sends a backlog over one connection, through a sliding window. It runs in callbacks alone."""

import asyncio
from collections import deque
from typing import Any

import structlog

from session_watchdog import events
from session_watchdog.mqtt.backlog import Backlog, Letter
from session_watchdog.mqtt.connection import Connection
from session_watchdog.mqtt.problems import NOT_AUTHORIZED
from session_watchdog.records import BadRecord

STRIKES_MAX = 3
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
        self.refusal: str | None = None
        """Why the first letter does not pass. Until it does, it alone is tried."""
        backlog.on_letters = self._add
        if backlog.letters and backlog.letters[0].strikes >= STRIKES_MAX:
            self._refuse(backlog.letters[0], "it hangs up")
            self.retry()
        else:
            self._add(list(backlog.letters))

    def answer(self, number: int, reason: Any) -> None:
        letter = self.in_flight.pop(number, None)
        if letter is None:
            return
        if reason.is_failure:
            letter.strikes += reason.value not in (NOT_AUTHORIZED, _QUOTA_EXCEEDED)
            if self.refusal is None:
                self._refuse(letter, str(reason).lower())
            return
        letter.is_done = True
        self._note_accepted(letter)
        if self.refusal is not None and letter is self._backlog.letters[0]:
            self._resume()
        # Acknowledgements come in bunches, and so do the writes that follow them.
        if not self._is_pump_due:
            self._is_pump_due = True
            asyncio.get_running_loop().call_soon(self._pump)

    def retry(self) -> None:
        letters = self._backlog.letters
        if self.refusal is not None and letters and not self.in_flight:
            self._send(letters[0])
            if letters[0].is_done:
                self._resume()
                self._pump()

    def stop(self) -> None:
        """What is in flight may still be acknowledged, but nothing more is sent."""
        self._backlog.on_letters = lambda letters: None
        self._waiting.clear()

    def blame_hang_up(self) -> None:
        """Some brokers refuse a message only by closing the connection."""
        if letter := next(iter(self.in_flight.values()), None):
            letter.strikes += 1

    def _note_accepted(self, letter: Letter) -> None:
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

    def _resume(self) -> None:
        self.refusal = None
        self._waiting = deque(self._backlog.letters)
        log.info("publish_accepted", namespace=self._backlog.term.namespace.name)

    def _refuse(self, letter: Letter, why: str) -> None:
        namespace = self._backlog.term.namespace.name
        self.refusal = (
            f"The broker refuses event {letter.seq} ({why}), so it and all later ones wait in"
            f" Redis. Allow the daemon to write watchdog/{events.level(namespace)}/#,"
            f" in messages of {letter.size} bytes."
        )
        self._waiting.clear()
        log.error("publish_refused", namespace=namespace, topic=letter.topic, problem=self.refusal)

    def _add(self, letters: list[Letter]) -> None:
        if self.refusal is None:
            self._waiting.extend(letters)
            self._pump()

    def _pump(self) -> None:
        self._is_pump_due = False
        connection, waiting = self._connection, self._waiting
        self._backlog.settle()
        # If it was the first letter that broke a connection, all behind it would go out twice.
        is_wary = self._backlog.letters and self._backlog.letters[0].strikes
        window = 1 if is_wary else self._window
        while waiting and len(self.in_flight) < window and connection.lost is None:
            if self._is_on_trial():
                break
            self._send(waiting.popleft())
        connection.flush()
        self._backlog.settle()

    def _send(self, letter: Letter) -> None:
        if letter.is_done:
            return
        most = self._connection.packet_bytes_max
        if not letter.is_cut and (letter.size > most or letter.strikes >= STRIKES_MAX):
            log.warning(
                "event_cut",
                namespace=self._backlog.term.namespace.name,
                seq=letter.seq,
                bytes=letter.size,
                mend="Raise the broker's limit on the size of a message.",
            )
            letter.cut()
        if letter.size > most:
            why = f"it is over the broker's limit of {most} bytes even when cut; raise that limit"
            self._backlog.put_aside(letter, BadRecord(why))
        else:
            self.in_flight[self._connection.send(letter.topic, letter.payload)] = letter
