"""Reads the incidents of a namespace, a page at a time."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agents_sdk.wire import PROTOCOL_VERSION, Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.domain import events
from session_watchdog.store.client import Namespace
from session_watchdog.store.pages import (
    NO_TOKEN,
    PAGE_MAX,
    Page,
    Skipped,
    all_pages,
    operator_script,
)

_INCIDENTS = operator_script("incidents")
_OPEN_INCIDENTS = operator_script("open_incidents")
_EVENT = b"event:"
_TEXT_FIELDS = (
    "sessionId", "runId", "service", "host", "phase", "traceId", "reason", "stagnantStep",
    "stuckAt", "stuckFile", "model", "peer", "orderedBy",
)  # fmt: skip


@dataclass(frozen=True)
class Incident:
    id: str
    base: Json
    """The fields that all of its events share."""
    time: str
    summary: str
    outcome: str | None
    """The type of its final event, or None while it is open."""
    timeline: list[Json]
    """Each of its events without the shared fields, oldest first."""
    silenced: Json | None = None
    """The id, comment and author of the last silence that covered it."""
    silence_id: str | None = None
    """That silence's id, unless it ended while the incident was open."""

    def event(self, type: str | None) -> Json:
        return next((each for each in self.timeline if each["type"] == type), {})

    def as_json(self) -> Json:
        return {
            **self.base,
            "time": self.time,
            "summary": self.summary,
            "state": "closed" if self.outcome else "open",
            "outcome": self.outcome,
            "closedAt": self.event(self.outcome).get("time"),
            "abortFailed": bool(self.event("abort_failed")),
            "cycle": self.event("deadlock_detected").get("cycle"),
            "repeatedOutput": self.event("deadlock_detected").get("repeatedOutput"),
            "snapshotPath": self.event("snapshot_exported").get("snapshotPath"),
            "silenced": self.silenced,
        }

    @classmethod
    def parse(cls, id: bytes | str, fields: dict[bytes, bytes]) -> "Incident":
        id = records.token(id, "incident")
        if (version := records.integer(fields.get(b"v"), "v")) > PROTOCOL_VERSION:
            raise BadRecord(f"it is in protocol version {version}; upgrade this command")
        stored = records.decode(fields.get(b"base"))
        labels = records.optional(stored, "labels", dict) or {}
        base = {
            **events.base(id),
            **{name: records.optional(stored, name, str) for name in _TEXT_FIELDS},
            **{name: records.optional(stored, name, int) for name in ("pid", "inactiveDurationMs")},
            "labels": {name: records.checked(each, str, "labels") for name, each in labels.items()},
            "wouldAbort": records.optional(stored, "wouldAbort", bool) or False,
            "unmet": records.each(stored, "unmet", str),
        }
        heads = [_head(raw) for name, raw in fields.items() if name.startswith(_EVENT)]
        heads.sort(key=_order)
        time, summary, outcome = (
            fields.get(name, b"").decode(errors="replace")
            for name in (b"time", b"summary", b"outcome")
        )
        silence_id = fields.get(b"silence", b"").decode(errors="replace") or None
        silenced = _silenced(fields[b"silenced"]) if b"silenced" in fields else None
        return cls(id, base, time, summary, outcome or None, heads, silenced, silence_id)


def _silenced(raw: bytes) -> Json:
    note = records.decode(raw)
    return {name: records.required(note, name, str) for name in ("silenceId", "comment", "by")}


def _head(raw: bytes) -> Json:
    head = records.decode(raw)
    return head | {name: records.required(head, name, str) for name in ("type", "time", "summary")}


def _order(head: Json) -> tuple[bool, str, bool]:
    """Events that share a millisecond keep the order of the life cycle."""
    return head["type"] != "deadlock_detected", head["time"], head["type"] in events.FINAL_SUMMARIES


def incident_pages(namespace: Namespace) -> AsyncIterator[Page[Incident]]:
    return all_pages(lambda cursor: incidents_page(namespace, cursor))


async def incidents_page(
    namespace: Namespace, cursor: bytes | None = None, most: int = PAGE_MAX
) -> Page[Incident]:
    """The latest first."""
    start = b"+inf" if cursor is None else b"(" + cursor
    has_more, rows = await namespace.run(_INCIDENTS, NO_TOKEN, start, most)
    return _page(has_more, rows)


def open_incident_pages(namespace: Namespace) -> AsyncIterator[Page[Incident]]:
    async def read(cursor: bytes | None) -> Page[Incident]:
        start = b"+inf" if cursor is None else b"(" + cursor
        last, rows = await namespace.run(_OPEN_INCIDENTS, NO_TOKEN, start, PAGE_MAX)
        return replace(_page(False, rows), cursor=last)

    return all_pages(read)


async def read_incidents(namespace: Namespace, ids: Sequence[str]) -> list[Incident]:
    """Those that still exist and can be read."""
    found: list[Incident] = []
    while ids:
        batch = ids[:PAGE_MAX]
        _, rows = await namespace.run(_INCIDENTS, NO_TOKEN, "", len(batch), *batch)
        found += _page(False, rows).items
        ids = ids[len(rows) :]
    return found


def _page(has_more: bool, rows: Any) -> Page[Incident]:
    page: Page[Incident] = Page([], [], rows[-1][1] if has_more else None)
    for id, _, flat in rows:
        try:
            page.items.append(Incident.parse(id, dict(zip(flat[::2], flat[1::2], strict=True))))
        except BadRecord as error:
            page.skipped.append(Skipped(f"incident {id.decode(errors='replace')}", str(error)))
    return page


async def read_incident(namespace: Namespace, id: str) -> Incident | None:
    """Raises `BadRecord` if it is corrupt."""
    fields = await namespace.client.hgetall(namespace.keys("incident", id))
    return Incident.parse(id, fields) if fields else None


async def incident_ids(namespace: Namespace, prefix: str) -> set[str]:
    """`prefix` is letters and digits, so it holds no pattern."""
    entries = namespace.client.zscan_iter(namespace.keys("incidents"), f"{prefix}*", 4 * PAGE_MAX)
    return {id.decode(errors="replace") async for id, _ in entries}
