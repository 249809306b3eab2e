"""An index of the live runs."""

import time
from collections.abc import Iterable, Sequence
from sys import intern
from typing import NamedTuple

from session_watchdog.control.search import searched_text
from session_watchdog.store.sessions import (
    RANKS,
    LiveRun,
    OpenIncidents,
    read_runs,
    session_pages,
    sessions_page,
)
from session_watchdog.web.indexes.index import PAGE_ROWS, Index

_SEARCHED = "service", "host", "pid", "phase", "step", "stuckAt", "peer", "model"


class Row(NamedTuple):
    """They sort as `ps` lists them: the most urgent status first, and then the oldest."""

    rank: int
    opened_at: float
    entry: bytes
    status: str
    service: str
    text: str

    @property
    def sessionId(self) -> str:
        return self.entry.rpartition(b"\xff")[0].decode(errors="replace")


class SessionIndex(Index[bytes, Row]):
    async def sweep(self) -> None:
        unseen, unreadable = set(self.rows), 0
        async for page in session_pages(self.namespace, most=PAGE_ROWS):
            self._update(page.items)
            unseen.difference_update(each.entry for each in page.items)
            unreadable += len(page.skipped)
        self._forget(unseen)
        self.unreadable = unreadable
        # Every request sorts the rows, which is quick if they are nearly in order.
        self.rows = {row.entry: row for row in sorted(self.rows.values())}

    async def read(self, entries: Sequence[bytes]) -> list[LiveRun]:
        """Reads these runs from Redis, updates their rows, and leaves out any that have ended."""
        known: OpenIncidents = {}
        found = []
        for start in range(0, len(entries), PAGE_ROWS):
            found += await read_runs(self.namespace, entries[start : start + PAGE_ROWS], known)
        self._update(found)
        self._forget(set(entries).difference(each.entry for each in found))
        return found

    async def read_starting(self, prefix: str) -> None:
        """Reads the sessions whose id starts with `prefix` now, without waiting for a sweep."""
        start = prefix.encode(errors="replace")
        self._update((await sessions_page(self.namespace, start, most=PAGE_ROWS)).items)

    def _update(self, runs: Iterable[LiveRun]) -> None:
        now = time.monotonic()
        for run in runs:
            # An age is only as exact as a beat, so reading it anew would shuffle the rows.
            before = self.rows.get(run.entry)
            self.rows[run.entry] = Row(
                RANKS.get(run.status, 0),
                before.opened_at if before else now - (run.age_ms or 0) / 1000,
                run.entry,
                intern(run.status),
                intern(run.run.holder.service or ""),
                searched_text(run.as_json(), _SEARCHED),
            )
