"""The scan of one namespace: ticks the watch clock, judges what is due, and records reports."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import structlog

from session_watchdog import events, records, reports, verdicts
from session_watchdog.changes import Change, Guarded
from session_watchdog.judge import judge, judge_silence
from session_watchdog.leadership import Leadership
from session_watchdog.policy import AbortAllowance, Policy
from session_watchdog.records import BadRecord, Holder, Run
from session_watchdog.store.client import REDIS_ERRORS, TIMEOUT_SECONDS, Namespace
from session_watchdog.store.leader import BATCH_MAX, Deposed, Due, Term, digest

TICK_SECONDS = 0.05
LOST_AFTER_LEASES = 10
_RETRY_SECONDS = 0.1
_COMPLAINTS_A_MINUTE_MAX = 20

log = structlog.get_logger()


class Scanner:
    def __init__(
        self,
        namespace: Namespace,
        policy: Callable[[], Policy],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.namespace = namespace
        self.leadership = Leadership(namespace, clock)
        self.policy = policy
        self._clock = clock
        self._allowance = AbortAllowance()
        self._wake = asyncio.Event()
        self._complaints = 0, 0.0
        self.events_appended = asyncio.Event()
        self.exports_queued = asyncio.Event()
        self.waits_version: bytes | None = None
        self.redis_problem: str | None = None
        self.scanned_at = clock()
        """When the loop last came round, whether or not Redis answered."""

    async def run(self, on_round: Callable[[], None] = lambda: None) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._listen())
            while True:
                self._wake.clear()
                pause = await self._guarded_step()
                self.scanned_at = self._clock()
                on_round()
                if pause:
                    alarm = asyncio.get_running_loop().call_later(pause, self._wake.set)
                    await self._wake.wait()
                    alarm.cancel()

    async def _guarded_step(self) -> float:
        try:
            has_more = await self.step()
        except REDIS_ERRORS as error:
            problem = str(error) or type(error).__name__
            if self.redis_problem is None:
                log.error("redis_unavailable", namespace=self.namespace.name, error=problem)
            self.redis_problem = problem
            return _RETRY_SECONDS
        if self.redis_problem is not None:
            self.redis_problem = None
            log.info("redis_available", namespace=self.namespace.name)
        return 0.0 if has_more else TICK_SECONDS

    async def _listen(self) -> None:
        """A beat that leaves a lease overdue, or brings a report, need not wait for a tick."""
        namespace = self.namespace
        while True:
            with suppress(*REDIS_ERRORS):
                if self.leadership.term is not None:
                    if await namespace.client.blpop([namespace.keys("wake")], TIMEOUT_SECONDS // 2):
                        self._wake.set()
                    continue
            await asyncio.sleep(_RETRY_SECONDS)

    async def step(self) -> bool:
        """One round of the scan. Returns whether the next should follow at once."""
        term = self.leadership.term
        if term is None:
            await self.leadership.campaign()
            self.events_appended.set()
            self.exports_queued.set()
            return self.leadership.term is not None
        try:
            return await self._scan(term, await self.leadership.tick(term))
        except Deposed:
            return True

    async def _scan(self, term: Term, due: Due) -> bool:
        self.waits_version = due.waits_version
        gone: list[str] = []
        judged = [*self._judge_leases(due.overdue), *self._judge_silences(due.silent, gone)]
        await self.apply(term, judged)
        if due.held_back:
            await self._release_aborts(term)
        # In a burst the verdicts go first, and what follows from them waits.
        if sum(len(found[3]) for found in due.overdue) >= BATCH_MAX:
            return True
        await self.apply(term, [*self._read_reports(due.reports), *_losses(due.dropped)])
        # A holder's last reports must be in before its open incidents are ended for it.
        if gone and len(due.reports) < BATCH_MAX and await term.forget(gone):
            self.events_appended.set()
        return bool(due.silent) or len(due.reports) >= BATCH_MAX

    async def apply(self, term: Term, changes: Sequence[Guarded]) -> None:
        if not changes:
            return
        try:
            results = await term.apply(changes)
        finally:
            # Even with the reply lost, the events may be in the log.
            self.events_appended.set()
            if any(change and change.wants_export for _, change in changes):
                self.exports_queued.set()
        for (guard, change), result in zip(changes, results, strict=True):
            if isinstance(result, bytes):
                self.complain(str(guard[0]), BadRecord(result.decode(errors="replace")))
            elif result and change and change.head:
                _log_event(self.namespace.name, change.head, change.subject, change.base or {})

    async def _release_aborts(self, term: Term) -> None:
        per_second = self.policy().aborts_per_second
        if per_second is None:
            await term.release_aborts(BATCH_MAX)
        elif allowed := min(self._allowance.available(per_second, self._clock()), BATCH_MAX):
            self._allowance.spend(await term.release_aborts(allowed))

    def _judge_leases(self, overdue: list[Any]) -> Iterator[Guarded]:
        policy = self.policy()
        for holder_id, (version, about, clock), leases, found in overdue:
            holder: Holder | None = None
            for number, deadline, raw in zip(leases[::2], leases[1::2], found, strict=True):
                guard = "overdue", _text(holder_id), _text(number), digest(raw)
                try:
                    holder = holder or Holder.parse(holder_id, about, clock, version)
                    run = Run.parse(holder, number, records.decode(raw))
                    verdict = judge(run, records.integer(deadline, "deadline"))
                    yield guard, verdicts.change_for(verdict, policy) if verdict else None
                except BadRecord as error:
                    self.complain(f"run {_text(holder_id)}-{_text(number)}", error)
                    yield guard, None

    def _judge_silences(self, silent: list[Any], gone: list[str]) -> Iterator[Guarded]:
        policy, watch_clock_ms = self.policy(), self.leadership.watch_clock_ms
        for holder_id, facts, deadline, next_cursor, page in silent:
            version, about, clock, last_beat, silent_at, cursor = facts
            if (
                silent_at is not None
                or about is None
                or not (page or cursor or next_cursor != b"0")
            ):
                gone.append(_text(holder_id))
                continue
            try:
                holder = Holder.parse(holder_id, about, clock, version)
                silent_ms = watch_clock_ms - records.integer(deadline, "deadline") + holder.lease_ms
                beat_number = records.integer(last_beat, "number")
            except BadRecord as error:
                self.complain(f"holder {_text(holder_id)}", error)
                gone.append(_text(holder_id))
                continue
            for number, raw in zip(page[::2], page[1::2], strict=True):
                try:
                    run = Run.parse(holder, number, records.decode(raw))
                except BadRecord as error:
                    self.complain(f"run {holder.id}-{_text(number)}", error)
                    continue
                change = verdicts.change_for(judge_silence(run, beat_number, silent_ms), policy)
                yield ("silent", holder.id, run.number), change
            wait_ms = max(LOST_AFTER_LEASES * holder.lease_ms, 1_000)
            yield ("scanned", holder.id, _text(next_cursor), wait_ms), None

    def _read_reports(self, entries: list[Any]) -> Iterator[Guarded]:
        for entry_id, flat in entries:
            fields = dict(zip(flat[::2], flat[1::2], strict=True))
            try:
                holder = Holder.parse(fields.get(b"holder", b""), fields.get(b"about"))
                change = reports.change_for(holder, records.decode(fields.get(b"report")))
            except BadRecord as error:
                self.complain(f"report {_text(entry_id)}", error)
                change = None
            yield ("report", _text(entry_id)), change

    def complain(self, what: str, error: BadRecord) -> None:
        count, since = self._complaints
        if self._clock() - since >= 60:
            count, since = 0, self._clock()
        self._complaints = count + 1, since
        if count < _COMPLAINTS_A_MINUTE_MAX:
            log.warning(
                "record_skipped", namespace=self.namespace.name, record=what, why=str(error)
            )


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _losses(dropped: list[bytes | None]) -> Iterator[Guarded]:
    names = "events before the broker took them", "reports from agents", "dead processes"
    parts = [f"{_text(count)} {name}" for count, name in zip(dropped, names, strict=False) if count]
    if parts:
        summary = f"A limit in Redis was reached, and it dropped {' and '.join(parts)}."
        change = Change(os.urandom(10).hex(), events.head("history_lost", summary), events.base())
        yield ("dropped",), change


def _log_event(namespace: str, head: dict[str, Any], subject: str, base: dict[str, Any]) -> None:
    is_routine = head["suggestedAction"] == events.NOTHING
    (log.info if is_routine else log.warning)(
        head["type"],
        namespace=namespace,
        incident=base.get("incidentId", subject),
        session=base.get("sessionId"),
        reason=base.get("reason"),
        summary=head["summary"],
    )
