"""Writes uploaded snapshots to files, and adds an event for each."""

import asyncio
from contextlib import suppress

from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.domain import events, fast_json, reports
from session_watchdog.domain.changes import Change, Guarded
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.store.leader import NotLeader, name_of
from session_watchdog.store.snapshot_folder import SnapshotFolder
from session_watchdog.store.snapshots import Export, new_pace, pending_exports

_BATCH_MAX = 90
_RETRY_SECONDS = 0.2
# A batch of one costs nearly as much as one of ten, so a stream of snapshots is left to gather.
_GATHER_SECONDS = 0.05


class Exporter:
    def __init__(self, scanner: Scanner, folder: SnapshotFolder) -> None:
        self._scanner = scanner
        self._folder = folder
        self._pace = new_pace()
        self._is_behind = False

    async def run(self) -> None:
        queued = self._scanner.exports_queued
        while True:
            await queued.wait()
            queued.clear()
            try:
                with suppress(NotLeader):
                    while await self.step():
                        if not self._is_behind:
                            await asyncio.sleep(_GATHER_SECONDS)
            except REDIS_ERRORS:
                await asyncio.sleep(_RETRY_SECONDS)
                queued.set()

    async def step(self) -> bool:
        """Exports one batch, and returns whether there was any."""
        term = self._scanner.leadership.term
        if term is None:
            return False
        batch, self._is_behind = await pending_exports(term.namespace, _BATCH_MAX, self._pace)
        if not batch:
            return False
        # Write the file before the event: a crash then repeats the write, and loses nothing.
        changes = await asyncio.to_thread(lambda: [self._export(each) for each in batch])
        await self._scanner.apply(term, changes)
        return True

    def _export(self, export: Export) -> Guarded:
        guard = "export", name_of(export.subject)
        try:
            subject, base = records.token(export.subject, "snapshot"), fast_json.decode(export.base)
        except BadRecord as error:
            self._scanner.skip_record("export", error)
            return guard, None
        if export.snapshot is None:
            problem = "Redis dropped it for newer ones before it was exported"
            return guard, reports.snapshot_failed(subject, base, problem)
        try:
            path = _as_text(self._folder.write(subject, export.snapshot))
        except OSError as error:
            problem = (
                f"{self._folder.folder} cannot be written ({error.strerror}). Mend that or pass"
                f" --snapshot-dir; `session-watchdog show {subject}` still reads it from Redis"
            )
            return guard, reports.snapshot_failed(subject, base, _as_text(problem))
        head = events.head("snapshot_exported", f"The snapshot is at {path}.", snapshotPath=path)
        return guard, Change(subject, head, base)


def _as_text(with_path: str) -> str:
    """A path need not be UTF-8, but an event must."""
    return with_path.encode(errors="replace").decode()
