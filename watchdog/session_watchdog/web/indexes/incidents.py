"""An index of the incidents. After the first sweep, only new and open ones are read."""

import math
import time
from collections.abc import Iterable
from sys import intern
from typing import NamedTuple

from session_watchdog.control.search import searched_text
from session_watchdog.domain.periods import milliseconds
from session_watchdog.domain.places import Place, place_of
from session_watchdog.store.client import Namespace
from session_watchdog.store.incidents import Incident, incident_ids, incidents_page, read_incidents
from session_watchdog.web.indexes.index import PAGE_ROWS, Index

# Finding which incidents Redis has dropped means reading every id, so do it rarely.
_PRUNE_SECONDS = 30
# The leader marks the incidents that a new silence covers soon after, and with no event.
_MARKING_SECONDS = 5
_SEARCHED = (
    "service", "host", "pid", "reason", "phase", "stagnantStep", "stuckAt", "peer", "model",
    "orderedBy", "cycle",
)  # fmt: skip


class Row(NamedTuple):
    """In reverse order, rows sort as `incidents` lists them: open ones first, then the latest."""

    is_open: bool
    at_ms: int
    id: str
    place: str
    """`where` as text, with its folder."""
    where: Place
    stuck_at: str | None
    standing: str
    """Its outcome, or `open` or `abort_failed`."""
    reason: str
    service: str
    session_id: str
    run_id: str
    peer: str | None
    model: str | None
    would_abort: bool
    is_silenced: bool
    text: str

    @property
    def state(self) -> str:
        return "open" if self.is_open else "closed"

    @property
    def outcome(self) -> str | None:
        return None if self.is_open else self.standing

    @property
    def sessionId(self) -> str:
        return self.session_id


class IncidentIndex(Index[str, Row]):
    is_incremental = True

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace)
        self._mark: list[bytes | None] = [None] * 3
        """The epoch, the last event and the number of incidents ever opened, at the last sweep."""
        self._pruned_at = -math.inf
        self._silences_version: bytes | None = None
        self._marked_by: float | None = None

    def clear(self) -> None:
        super().clear()
        self._mark = [None] * 3

    async def sweep(self) -> None:
        client, keys = self.namespace.client, self.namespace.keys
        *mark, silences_version = await client.hmget(
            keys.meta, ["epoch", "seq", "incidents", "silencesVersion"]
        )
        began_at = time.monotonic()
        if silences_version != self._silences_version:
            self._silences_version, self._marked_by = silences_version, began_at + _MARKING_SECONDS
        if mark[0] != self._mark[0]:
            self.rows, self.unreadable, self._mark = {}, 0, [mark[0], None, None]
        was_open = [row.id for row in self.rows.values() if row.is_open]
        if mark[2] != self._mark[2]:
            await self._read_latest(int(mark[2] or 0) - int(self._mark[2] or 0), int(mark[2] or 0))
        if mark[1] != self._mark[1] or self._marked_by is not None:
            for start in range(0, len(was_open), PAGE_ROWS):
                await self.read(was_open[start : start + PAGE_ROWS])
        self._mark = mark
        if self._marked_by is not None and began_at > self._marked_by:
            self._marked_by = None
        has_extra = len(self.rows) > await client.zcard(keys("incidents"))
        if has_extra and time.monotonic() >= self._pruned_at + _PRUNE_SECONDS:
            self._forget(self.rows.keys() - await incident_ids(self.namespace, ""))
            self._pruned_at = time.monotonic()

    async def _read_latest(self, count: int, last: int) -> None:
        """An incident's score is its number, so those up to `last` are a range."""
        cursor: bytes | None = b"%d" % (last + 1)
        while cursor is not None and (left := int(cursor) - 1 - (last - count)) > 0:
            page = await incidents_page(self.namespace, cursor, min(left, PAGE_ROWS))
            self._update(page.items)
            self.unreadable += len(page.skipped)
            cursor = page.cursor

    async def read(self, ids: list[str]) -> list[Incident]:
        """Reads these incidents from Redis and updates their rows. Missing ones are left out."""
        found = []
        for start in range(0, len(ids), PAGE_ROWS):
            found += await read_incidents(self.namespace, ids[start : start + PAGE_ROWS])
        self._update(found)
        self._forget(set(ids).difference(each.id for each in found))
        return found

    def _update(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            facts = incident.as_json()
            where = place_of(facts)
            self.rows[incident.id] = Row(
                incident.outcome is None,
                milliseconds(incident.time),
                incident.id,
                intern(str(where)),
                Place(*map(intern, where)),
                facts["stuckAt"] and intern(facts["stuckAt"]),
                intern(incident.outcome or ("abort_failed" if facts["abortFailed"] else "open")),
                intern(facts["reason"] or ""),
                intern(facts["service"] or ""),
                facts["sessionId"] or "",
                facts["runId"] or "",
                facts["peer"] and intern(facts["peer"]),
                facts["model"] and intern(facts["model"]),
                facts["wouldAbort"],
                facts["silenced"] is not None,
                searched_text(facts, _SEARCHED),
            )
