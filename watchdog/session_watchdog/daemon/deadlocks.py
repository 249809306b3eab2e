"""Reads the wait graph, and reports lasting deadlocks and waits for sessions that have ended."""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from agents_sdk.wire import derived_id
from agents_sdk.wire.judging.deadlocks import CONFIRM_MS, Entry, deadlocks_among, judge_deadlock
from agents_sdk.wire.judging.records import BadRecord, Cause, Run
from agents_sdk.wire.judging.wait_graph import Deadlock, Edge
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.domain import events, verdicts
from session_watchdog.domain.changes import Change, Command, Guarded
from session_watchdog.store import waits as store
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.store.leader import BATCH_MAX, NotLeader, Term

_CHECK_SECONDS = 0.1
# On a large graph the checks slow down, to take at most this share of the daemon's time.
_TIME_SHARE_MAX = 0.1


@dataclass
class _Candidate:
    """A possible deadlock. Waits may be stale, so it must last a second on every clock involved."""

    since_ms: int
    holder_clocks_ms: dict[str, int] = field(default_factory=dict)
    is_reported: bool = False

    def has_lasted(
        self, watch_clock_ms: int, run_ids: Collection[str], runs: dict[str, Run]
    ) -> bool:
        if any(run_id not in runs for run_id in run_ids):
            return False
        holders = [runs[run_id].holder for run_id in run_ids]
        waited = [h.clock_ms - self.holder_clocks_ms.setdefault(h.id, h.clock_ms) for h in holders]
        return min(watch_clock_ms - self.since_ms, *waited) >= CONFIRM_MS


class DeadlockFinder:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._read_at: tuple[Term, bytes | None] | None = None
        self._raw: dict[bytes, bytes] = {}
        self._entries: dict[str, Entry] = {}
        self._candidates: dict[str, _Candidate] = {}

    async def run(self) -> None:
        while True:
            began = time.thread_time()
            with suppress(NotLeader, *REDIS_ERRORS):
                await self.step()
            await asyncio.sleep(max(_CHECK_SECONDS, (time.thread_time() - began) / _TIME_SHARE_MAX))

    async def step(self) -> None:
        term = self._scanner.leadership.term
        if term is None:
            return
        await self._read_entries(term)
        entries = self._entries
        awaited = {edge.session for entry in entries.values() for edge in entry.node.edges}
        targets = await store.targets(term.namespace, [id for id in awaited if id is not None])
        deadlocks = deadlocks_among(entries, {id: each.live_runs for id, each in targets.items()})
        orphans = {
            derived_id(run_id, "orphaned_wait", edge.session, edge.since_ms): (entry, edge)
            for run_id, entry in entries.items()
            for edge in entry.node.edges
            if edge.session is not None and targets[edge.session] == store.Target(True, [])
        }
        involved = {
            id: [each.run_id for each in deadlock.members] for id, deadlock in deadlocks.items()
        }
        involved |= {id: [entry.node.run_id] for id, (entry, _) in orphans.items()}

        now_ms = self._scanner.leadership.watch_clock_ms
        self._candidates = {id: self._candidates.get(id) or _Candidate(now_ms) for id in involved}
        unreported = [id for id, each in self._candidates.items() if not each.is_reported]
        pending = unreported[: BATCH_MAX * 8]
        runs = await store.runs(term.namespace, {each for id in pending for each in involved[id]})
        for id in pending:
            candidate = self._candidates[id]
            if candidate.has_lasted(now_ms, involved[id], runs):
                change = (
                    self._verdict(deadlocks[id], runs)
                    if id in deadlocks
                    else _warning(id, *orphans[id], runs)
                )
                await self._scanner.apply(term, [change])
                candidate.is_reported = True

    async def _read_entries(self, term: Term) -> None:
        version = term, self._scanner.waits_version
        if version == self._read_at:
            return
        if self._read_at is not None and self._read_at[0] != term:
            self._candidates = {}
        raws = await store.all_waits(term.namespace)
        self._entries = {entry.node.run_id: entry for entry in self._parse(raws)}
        self._raw, self._read_at = raws, version

    def _parse(self, raws: dict[bytes, bytes]) -> Iterator[Entry]:
        for run_id, raw in raws.items():
            if self._raw.get(run_id) == raw:
                if entry := self._entries.get(run_id.decode(errors="replace")):
                    yield entry
                continue
            try:
                yield Entry.parse(run_id, raw)
            except BadRecord as error:
                self._scanner.skip_record(f"waits of {run_id.decode(errors='replace')}", error)

    def _verdict(self, deadlock: Deadlock, runs: dict[str, Run]) -> Guarded:
        verdict = judge_deadlock(deadlock, self._entries, runs[deadlock.victim.run_id])
        digests = {each.run_id: self._entries[each.run_id].digest for each in deadlock.members}
        return ("waits", digests), verdicts.change_for(verdict, self._scanner.policy())


def _warning(id: str, entry: Entry, edge: Edge, runs: dict[str, Run]) -> Guarded:
    run = runs[entry.node.run_id]
    summary = f"{run.session_id!r} waits for {edge.what!r} from {edge.session!r}, which has ended."
    waited_ms = None if edge.since_ms is None else max(run.holder.clock_ms - edge.since_ms, 0)
    cause = Cause("orphaned_wait", summary, edge.what, entry.stuck_at, waited_ms, entry.stuck_file)
    command = Command(
        run.holder.id, {"action": "warn", "run": run.number, "cause": cause.as_json()}
    )
    change = Change(
        id, events.head("stall_warning", summary), events.base(None, run, cause), command=command
    )
    return ("unwarned", {run.id: entry.digest}, id), change
