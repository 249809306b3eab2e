"""Turns a tick's result into changes. Unreadable records are logged and removed."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.judge import judge, judge_silence, latest_reading_ms
from agents_sdk.wire.judging.policy import Policy
from agents_sdk.wire.judging.records import BadRecord, Holder, Run
from session_watchdog.domain import events, fast_json, reports, verdicts
from session_watchdog.domain.changes import Change, Guarded
from session_watchdog.store.leader import TickResult, name_of

LOST_AFTER_LEASES = 10
_LOST_AFTER_MS_MIN = 1_000
_DROPPED = "events before the broker took them", "reports from agents", "dead processes"


class TickChanges:
    def __init__(
        self,
        due: TickResult,
        policy: Policy,
        watch_clock_ms: int,
        skip_record: Callable[[str, BadRecord], None],
    ) -> None:
        self._due = due
        self._policy = policy
        self._watch_clock_ms = watch_clock_ms
        self._skip_record = skip_record
        self._senders: dict[tuple[bytes, ...], Holder] = {}
        self.gone: list[str] = []
        """Silent holders that can now be removed from Redis. Iterating `verdicts` fills it."""

    @property
    def overdue_count(self) -> int:
        return sum(len(found[3]) for found in self._due.overdue)

    def verdicts(self) -> Iterator[Guarded]:
        for name in self._due.broken:
            self._skip_record(f"key {name_of(name)}", BadRecord("it holds the wrong kind of value"))
        for found in self._due.overdue:
            yield from self._stalls(*found)
        for found in self._due.silent:
            yield from self._silence(*found)

    def follow_ups(self) -> Iterator[Guarded]:
        for found in self._due.reports:
            yield ("report", name_of(found[0])), self._report(*found)
        if summary := _losses(self._due.dropped):
            head = events.head("history_lost", summary)
            yield ("dropped",), Change(os.urandom(10).hex(), head, events.base())

    def _holder(self, holder_id: bytes, facts: list[Any]) -> Holder | None:
        version, about, clock = facts[:3]
        try:
            return Holder.parse(holder_id, about, clock, version)
        except BadRecord as error:
            self._skip_record(f"holder {name_of(holder_id)}", error)
            return None

    def _stalls(
        self, holder_id: bytes, facts: list[Any], leases: list[bytes], raws: list[bytes]
    ) -> Iterator[Guarded]:
        # A holder that has just been removed has no leases and no record, which is no error.
        holder = self._holder(holder_id, facts) if leases or facts[0] else None
        holder_name = name_of(holder_id)
        for raw_number, deadline, raw in zip(leases[::2], leases[1::2], raws, strict=True):
            number, change = name_of(raw_number), None
            try:
                if holder is not None:
                    run = Run.parse(holder, number, fast_json.decode_record(raw))
                    deadline_ms = records.integer(deadline, "deadline")
                    if verdict := judge(run, deadline_ms):
                        late_ms = latest_reading_ms(run) - (run.due_at_ms or deadline_ms) + facts[3]
                        change = verdicts.change_for(verdict, self._policy, late_ms)
            except BadRecord as error:
                self._skip_record(f"run {holder_name}-{number}", error)
            yield ("overdue", holder_name, number, records.digest(raw)), change

    def _silence(
        self,
        holder_id: bytes,
        facts: list[Any],
        deadline: bytes,
        next_cursor: bytes,
        page: list[Any],
    ) -> Iterator[Guarded]:
        _, about, _, last_beat, silent_at, cursor, stopping = facts
        has_runs = page or cursor or next_cursor != b"0"
        is_newly_silent = has_runs and silent_at is None and about is not None
        holder = self._holder(holder_id, facts) if is_newly_silent else None
        if holder is None:
            self.gone.append(name_of(holder_id))
            return
        try:
            overdue_ms = self._watch_clock_ms - records.integer(deadline, "deadline")
            beat_number = records.integer(last_beat, "number")
        except BadRecord as error:
            self._skip_record(f"holder {holder.id}", error)
            self.gone.append(holder.id)
            return
        for number, raw in zip(page[::2], page[1::2], strict=True):
            try:
                run = Run.parse(holder, number, fast_json.decode_record(raw))
            except BadRecord as error:
                self._skip_record(f"run {holder.id}-{name_of(number)}", error)
                continue
            if stopping:
                yield ("stopped", holder.id, run.number), reports.stopped(run)
                continue
            verdict = judge_silence(run, beat_number, overdue_ms + holder.lease_ms)
            change = verdicts.change_for(verdict, self._policy, max(overdue_ms, 0))
            yield ("silent", holder.id, run.number), change
        wait_ms = 0 if stopping else max(LOST_AFTER_LEASES * holder.lease_ms, _LOST_AFTER_MS_MIN)
        yield ("scanned", holder.id, name_of(next_cursor), wait_ms), None

    def _report(
        self, entry_id: bytes, holder_id: bytes, version: bytes, about: bytes, raw: bytes
    ) -> Change | None:
        try:
            holder = self._sender(holder_id, about, version)
            return reports.change_for(holder, fast_json.decode_record(raw))
        except BadRecord as error:
            self._skip_record(f"report {name_of(entry_id)}", error)
            return None

    def _sender(self, id: bytes, about: bytes, version: bytes) -> Holder:
        """Each report describes its holder, and most of a batch are from the same few."""
        key = id, about, version
        if key not in self._senders:
            self._senders[key] = Holder.parse(id, about or None, version=version or None)
        return self._senders[key]


def _losses(dropped: list[bytes | None]) -> str:
    parts = [
        f"{int(count)} {name}" for count, name in zip(dropped, _DROPPED, strict=False) if count
    ]
    sentences = []
    if parts:
        sentences.append(f"A limit in Redis was reached, and it dropped {' and '.join(parts)}.")
    if dropped and dropped[-1]:
        sentences.append(f"Something else overwrote {int(dropped[-1])} of the namespace's keys.")
    return " ".join(sentences)
