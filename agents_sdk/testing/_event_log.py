"""Turns the keepers' reports into events, by the daemon's own rules."""

import json
import threading
from collections import defaultdict

from agents_sdk.wire import Json
from agents_sdk.wire.judging.records import Holder
from session_watchdog.domain import events, reports
from session_watchdog.domain.changes import Opening
from session_watchdog.subscriber.event import Event, typed


class EventLog:
    """Any thread may use it. It keeps everything, since it lasts for one test."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._lock = threading.Lock()
        self._bases: dict[str, Json] = {}
        self._closed: set[str] = set()
        self._unanswered: dict[str, Opening] = {}
        self._ids: set[str] = set()
        self._pieces: dict[str, bytes] = defaultdict(bytes)
        self.snapshots: dict[str, Json] = {}

    def add(self, holder: Holder, report: str) -> None:
        """As in Redis, an incident gets each type of event once, and only one outcome."""
        change = reports.change_for(holder, json.loads(report))
        subject, head = change.subject, change.head
        with self._lock:
            if subject in self._closed and (change.opening or change.is_final):
                return
            if change.opening and change.base and subject not in self._bases:
                self._bases[subject], self._unanswered[subject] = change.base, change.opening
            base = self._bases.get(subject, change.base)
            if base is None or head is None or (id := f"{subject}.{head['type']}") in self._ids:
                return
            self._ids.add(id)
            if change.is_final:
                self._closed.add(subject)
            if change.is_final or head["type"] == "abort_failed":
                self._unanswered.pop(subject, None)
            head.pop("judgedOfflineAt", None)  # The test stands for a daemon's verdict.
            place = {"schemaVersion": events.SCHEMA_VERSION, "id": id, "epoch": "test"}
            raw = {**place, "seq": len(self.events) + 1, **head, **base}
            self.events.append(typed(json.loads(json.dumps(raw))))

    def unanswered(self, holder_id: str) -> list[int]:
        """The numbers of the runs with an incident that has no outcome yet."""
        with self._lock:
            openings = self._unanswered.values()
            return [int(each.run_number) for each in openings if each.holder_id == holder_id]

    def add_piece(self, id: str, size: int, offset: int, piece: bytes) -> int | None:
        """Returns how much it holds of the snapshot, or None once it has all."""
        with self._lock:
            text = self._pieces[id] = self._pieces[id][:offset] + piece
            if len(text) < size:
                return len(text)
            self.snapshots.setdefault(id, json.loads(self._pieces.pop(id)))
            return None
