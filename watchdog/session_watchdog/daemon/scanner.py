"""The scan of one namespace: ticks the watch clock, judges what is due, and records reports."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog
from redis.exceptions import OutOfMemoryError

from agents_sdk.wire import Json
from agents_sdk.wire.connecting import CAUSES_AN_OUTAGE_MAX, cause_of
from agents_sdk.wire.judging.policy import AbortAllowance, Policy
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.daemon.burst import Burst
from session_watchdog.daemon.counters import Counters
from session_watchdog.daemon.known_silences import KnownSilences
from session_watchdog.daemon.leadership import Leadership
from session_watchdog.daemon.tick_changes import TickChanges
from session_watchdog.domain import events
from session_watchdog.domain.changes import Guarded
from session_watchdog.store.batch import Batch
from session_watchdog.store.client import REDIS_ERRORS, TIMEOUT_SECONDS, Namespace
from session_watchdog.store.leader import (
    BATCH_MAX,
    NotLeader,
    Term,
    TickRequest,
    TickResult,
    name_of,
)
from session_watchdog.util.tasks import wait_at_most

TICK_SECONDS = 0.05
_RETRY_SECONDS = 0.1
# A round costs as much as ten changes do. So after a busy one, the next few beats are left to
# gather, and for longer in a flood. A lone stall is still judged at once.
_BUSY_CHANGES_MIN, _GATHER_SECONDS = 5, 0.015
_FLOOD_CHANGES_MIN, _FLOOD_GATHER_SECONDS = 25, 0.04
# Redis serves nobody else while a script runs.
_CHANGES_A_SCRIPT_MAX = 125
_COMPLAINTS_A_MINUTE_MAX = 20
_NAME_CHARACTERS_MAX = 200

log = structlog.get_logger()

_Line = tuple[bool, str, str | None, str | None, str | None, str]
"""Only what is logged of an event, so that the rest can be freed while a burst goes on."""


class Scanner:
    def __init__(
        self,
        namespace: Namespace,
        policy: Callable[[], Policy],
        clock: Callable[[], float] = time.monotonic,
        explain: Callable[[Exception], str] = str,
    ) -> None:
        self.namespace = namespace
        self.leadership = Leadership(namespace, clock)
        self.policy = policy
        self._clock = clock
        self._explain = explain
        self._seq: bytes | None = None
        self._stored_policy: tuple[Term, Policy] | None = None
        self._allowance = AbortAllowance()
        self._burst = Burst()
        self._batch = Batch(BATCH_MAX)
        self._wake = asyncio.Event()
        self._skips_logged = 0, 0.0
        self._causes: set[str | None] = set()
        self._tick_sent_at = 0.0
        self._gather_seconds = 0.0
        self._unlogged: list[_Line] = []
        self.counters = Counters()
        self.silences = KnownSilences(clock, self.skip_record)
        self.events_appended = asyncio.Event()
        self.exports_queued = asyncio.Event()
        self.waits_version: bytes | None = None
        self.redis_problem: str | None = None
        self.scanned_at = clock()
        """When the last round of the scan ended, whether or not Redis answered."""

    def is_in_burst(self) -> bool:
        return self._burst.is_on

    async def run(self, on_round: Callable[[], None] = lambda: None) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._listen())
                while True:
                    await self._round(on_round)
        finally:
            self._log_events()

    async def _round(self, on_round: Callable[[], None]) -> None:
        self._wake.clear()
        pause = await self._step_or_log_outage()
        if not (self._burst.is_on and self.leadership.term and self.redis_problem is None):
            self._log_events()
        self.scanned_at = self._clock()
        on_round()
        if pause:
            gather = self._gather_seconds
            await asyncio.sleep(gather)
            await wait_at_most(pause - gather, self._wake)

    async def _step_or_log_outage(self) -> float:
        try:
            has_more = await self.step()
        except REDIS_ERRORS as error:
            problem = self._explain(error) or type(error).__name__
            if cause_of(error) not in self._causes and len(self._causes) < CAUSES_AN_OUTAGE_MAX:
                self._causes.add(cause_of(error))
                log.error("redis_unavailable", namespace=self.namespace.name, error=problem)
            self.redis_problem = problem
            return _RETRY_SECONDS
        if self.redis_problem is not None:
            self.redis_problem = None
            self._causes.clear()
            log.info("redis_available", namespace=self.namespace.name)
        return 0.0 if has_more else TICK_SECONDS

    async def _listen(self) -> None:
        """Wakes the scan as soon as a beat brings an overdue lease or a report."""
        namespace = self.namespace
        while True:
            with suppress(*REDIS_ERRORS):
                if self.leadership.term is not None:
                    if await namespace.client.blpop([namespace.keys("wake")], TIMEOUT_SECONDS // 2):
                        self._wake.set()
                        await asyncio.sleep(self._gather_seconds)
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
            with self._batch.size() as most:
                policy = self.policy()
                news = "" if self._stored_policy == (term, policy) else json.dumps(policy.as_json())
                wanted = TickRequest(most, not self._burst.is_on, policy.observe, news)
                self._tick_sent_at = self._clock()
                due = await self.leadership.tick(term, wanted)
                self._stored_policy = term, policy
                has_more = await self._scan(term, due, wanted)
        except NotLeader:
            return True
        if due.is_full:
            raise OutOfMemoryError("it has reached its maxmemory, and takes no beats")
        return has_more

    async def _scan(self, term: Term, due: TickResult, wanted: TickRequest) -> bool:
        self.waits_version = due.waits_version
        # A script that timed out may have added events after the relay last looked.
        if due.seq != self._seq:
            self._seq = due.seq
            self.events_appended.set()
        if due.exports:
            self.exports_queued.set()
        await self.silences.refresh(term, due.silences_version)
        changes = TickChanges(due, self.policy(), self.leadership.watch_clock_ms, self.skip_record)
        await self.apply(term, list(changes.verdicts()))
        if due.held_back:
            await self._release_aborts(term)
        self._burst.update(changes.overdue_count, due, self._clock())
        self._gather_seconds = self._gathering_after(changes.overdue_count + len(due.reports))
        if not wanted.with_reports:
            return changes.overdue_count >= wanted.most or not self._burst.is_on
        await self.apply(term, list(changes.follow_ups()))
        # Read a holder's last reports before ending its open incidents on its behalf.
        if changes.gone and len(due.reports) < wanted.most:
            self.counters.count_forgotten(await term.forget(changes.gone))
            self.events_appended.set()
        return bool(due.silent) or max(len(due.reports), changes.overdue_count) >= wanted.most

    def _gathering_after(self, changes: int) -> float:
        if changes >= _FLOOD_CHANGES_MIN and not self._burst.is_on:
            return _FLOOD_GATHER_SECONDS
        return _GATHER_SECONDS if changes >= _BUSY_CHANGES_MIN else 0.0

    async def apply(self, term: Term, changes: Sequence[Guarded]) -> None:
        for start in range(0, len(changes), _CHANGES_A_SCRIPT_MAX):
            await self._apply_at_once(term, changes[start : start + _CHANGES_A_SCRIPT_MAX])

    async def _apply_at_once(self, term: Term, changes: Sequence[Guarded]) -> None:
        try:
            subjects, failures = await term.apply(changes, self.silences.in_force)
        finally:
            # Even with the reply lost, the events may be in the log.
            self.events_appended.set()
            if any(change and change.wants_export for _, change in changes):
                self.exports_queued.set()
        since_tick_ms = (self._clock() - self._tick_sent_at) * 1000
        for what, problem in failures:
            self.skip_record(name_of(what), BadRecord(problem.decode(errors="replace")))
        for (_, change), subject in zip(changes, subjects, strict=True):
            if subject and change and change.head:
                self.counters.count(change, since_tick_ms)
                self._unlogged.append(_line_for(subject, change.head, change.base or {}))
        if not self._burst.is_on:
            self._log_events()

    def _log_events(self) -> None:
        """Logs the new events. A burst puts this off, since it slows the alerts by a tenth."""
        if not self._unlogged:
            return
        bound = log.bind(namespace=self.namespace.name)
        for is_routine, type, incident, session, reason, summary in self._unlogged:
            write = bound.info if is_routine else bound.warning
            write(type, incident=incident, session=session, reason=reason, summary=summary)
        self._unlogged.clear()

    async def _release_aborts(self, term: Term) -> None:
        if self.policy().observe:
            return  # The operator's brake holds these too.
        per_second = self.policy().aborts_per_second
        if per_second is None:
            await term.release_aborts(BATCH_MAX)
        elif allowed := min(self._allowance.available(per_second, self._clock()), BATCH_MAX):
            self._allowance.spend(await term.release_aborts(allowed))

    def skip_record(self, what: str, error: BadRecord) -> None:
        self.counters.records_skipped += 1
        count, since = self._skips_logged
        if self._clock() - since >= 60:
            count, since = 0, self._clock()
        self._skips_logged = count + 1, since
        if count < _COMPLAINTS_A_MINUTE_MAX:
            record = what[:_NAME_CHARACTERS_MAX].encode(errors="backslashreplace").decode()
            log.warning(
                "record_skipped", namespace=self.namespace.name, record=record, why=str(error)
            )


def _line_for(subject: bytes, head: Json, base: Json) -> _Line:
    is_routine = head["suggestedAction"] == events.NOTHING
    incident = subject.decode() if base.get("incidentId", True) else None
    session, reason = base.get("sessionId"), base.get("reason")
    return is_routine, head["type"], incident, session, reason, head["summary"]
