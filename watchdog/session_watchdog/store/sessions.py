"""Reads the live runs of a namespace, a page at a time."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord, Holder, Run
from session_watchdog.store.client import Namespace
from session_watchdog.store.pages import (
    NO_TOKEN,
    PAGE_MAX,
    Page,
    Skipped,
    all_pages,
    operator_script,
)

STATUSES = ("BLOCKED", "TERMINATED", "WAITING", "BUSY", "IDLE")
"""The most urgent first."""
RANKS = {status: rank for rank, status in enumerate(STATUSES)}

_SESSIONS = operator_script("sessions")
_SEPARATOR = b"\xff"

OpenIncidents = dict[str, dict[str, str]]
"""By holder and run number, the id of an open incident."""


@dataclass(frozen=True)
class LiveRun:
    run: Run
    status: str
    is_silent: bool
    age_ms: int | None
    parent_session_id: str | None
    incident_id: str | None
    time_left_ms: int | None
    """A lower bound on the time to its nearest limit, since a lease is renewed only when due."""
    entry: bytes
    """Its entry in the index of sessions."""

    def as_json(self) -> Json:
        run = self.run
        return {
            **run.identity(),
            "status": self.status,
            "step": run.step,
            "phase": run.phase,
            "unmet": list(run.unmet),
            "ageMs": self.age_ms,
            "timeLeftMs": self.time_left_ms,
            "parentSessionId": self.parent_session_id,
            "parentRunId": run.parent_run_id,
            "observe": run.observe,
            "silent": self.is_silent,
            "stuckAt": run.stuck_at,
            "model": run.model,
            "peer": run.peer,
            "incidentId": self.incident_id,
        }


class _Process(NamedTuple):
    holder: Holder
    is_silent: bool
    unheard_ms: int
    incidents: dict[str, str]


def session_pages(
    namespace: Namespace, *, session_id: str | None = None, prefix: str = "", most: int = PAGE_MAX
) -> AsyncIterator[Page[LiveRun]]:
    """Every live run, or those of one session, or those whose session id starts with `prefix`."""
    start = prefix.encode() if session_id is None else session_id.encode() + _SEPARATOR
    known: OpenIncidents = {}
    return all_pages(lambda cursor: sessions_page(namespace, start, cursor, known, most))


async def sessions_page(
    namespace: Namespace,
    start: bytes = b"",
    cursor: bytes | None = None,
    known: OpenIncidents | None = None,
    most: int = PAGE_MAX,
) -> Page[LiveRun]:
    """The next runs whose index entry begins with `start`. `known` caches the open incidents."""
    low = b"[" + start if cursor is None else b"(" + cursor
    high = b"(" + start + _SEPARATOR * 2
    reply = await namespace.run(_SESSIONS, NO_TOKEN, low, high, most)
    return await _page(namespace, reply, {} if known is None else known)


def entry_of(session_id: str, run_id: str) -> bytes:
    return session_id.encode() + _SEPARATOR + run_id.encode()


async def read_runs(
    namespace: Namespace, entries: Sequence[bytes], known: OpenIncidents
) -> list[LiveRun]:
    """Reads up to a page of index entries, in order, leaving out ended and unreadable runs."""
    found: list[LiveRun] = []
    while entries:
        reply = await namespace.run(_SESSIONS, NO_TOKEN, "", "", len(entries), *entries)
        page = await _page(namespace, reply, known)
        found += page.items
        entries = entries[entries.index(page.cursor) + 1 :] if page.cursor else ()
    return found


async def _page(namespace: Namespace, reply: Any, known: OpenIncidents) -> Page[LiveRun]:
    has_more, rows, holders = reply
    page: Page[LiveRun] = Page([], [], rows[-1][0] if has_more else None)
    processes = await _processes(namespace, holders, known)
    for entry, *facts in rows:
        run_id = entry.rpartition(_SEPARATOR)[2]
        holder_id, _, number = run_id.partition(b"-")
        try:
            process = processes.get(holder_id) or BadRecord("its run id is malformed")
            if isinstance(process, BadRecord):
                raise BadRecord(*process.args)
            page.items.append(_live_run(process, number, entry, *facts))
        except BadRecord as error:
            page.skipped.append(Skipped(f"run {run_id.decode(errors='replace')}", str(error)))
    return page


async def _processes(
    namespace: Namespace, holders: list[Any], known: OpenIncidents
) -> dict[bytes, _Process | BadRecord]:
    found: dict[bytes, _Process | BadRecord] = {}
    for id, (version, about, clock), is_silent, unheard_ms, open_count in holders:
        try:
            holder = Holder.parse(id, about, clock, version)
        except BadRecord as error:
            found[id] = BadRecord(f"its process's record is unusable, as {error}")
            continue
        if open_count and holder.id not in known:
            entries = namespace.client.hscan_iter(namespace.keys("open", holder.id), count=PAGE_MAX)
            known[holder.id] = {
                run.decode(errors="replace"): incident.decode(errors="replace")
                async for incident, run in entries
            }
        found[id] = _Process(holder, bool(is_silent), unheard_ms, known.get(holder.id, {}))
    return found


def _live_run(
    process: _Process,
    number: bytes,
    entry: bytes,
    raw: bytes | None,
    parent: bytes | None,
    deadline_ms: int | None,
) -> LiveRun:
    run = Run.parse(process.holder, number, records.decode(raw))
    incident_id = process.incidents.get(run.number)
    # Only the daemon knows of a wait cycle, so the run's own record still says that it waits.
    is_blocked = process.is_silent or (incident_id is not None and run.status == "WAITING")
    now_ms = process.holder.clock_ms + process.unheard_ms
    return LiveRun(
        run,
        "BLOCKED" if is_blocked else run.status,
        process.is_silent,
        None if run.opened_at_ms is None else max(now_ms - run.opened_at_ms, 0),
        None if parent is None else parent.decode(errors="replace"),
        incident_id,
        None if deadline_ms is None or process.is_silent else max(deadline_ms - now_ms, 0),
        entry,
    )
