"""Finds one incident with its snapshot, in Redis or in the snapshot folder."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.config.settings import Settings
from session_watchdog.control.problems import NotFound, Warn, ignore
from session_watchdog.store.client import REDIS_ERRORS, Namespace, explain
from session_watchdog.store.incidents import Incident, incident_ids, read_incident
from session_watchdog.store.snapshot_folder import file_ids, read_file
from session_watchdog.store.snapshots import read_snapshot, snapshot_ids

_CANDIDATES_LISTED_MAX = 5
_WHERE_IDS_ARE = "`session-watchdog incidents` lists the ids."


class Detail(NamedTuple):
    """Either part may be missing: a snapshot that an operator asked for has no incident."""

    id: str
    incident: Incident | None
    snapshot: Json | None

    def as_json(self) -> Json:
        return {
            "incident": self.incident and self.incident.as_json(),
            "timeline": self.incident.timeline if self.incident else [],
            "snapshot": self.snapshot,
        }


async def find_snapshot(
    namespace: Namespace, folder: Path, id: str, warn: Warn = ignore
) -> Json | None:
    """From Redis, or else from its file. A Redis error is raised only if there is no file."""
    failure = None
    try:
        if (found := await read_snapshot(namespace, id)) is not None:
            return found
    except BadRecord as error:
        warn(f"Skipped the snapshot in Redis: {error}.")
    except REDIS_ERRORS as error:
        failure = error
    if (found := await asyncio.to_thread(read_file, folder, id, warn)) is None and failure:
        raise failure
    return found


async def look_up(namespace: Namespace, settings: Settings, prefix: str, warn: Warn) -> Detail:
    """Whatever can be read of the one incident or snapshot whose id starts with `prefix`."""
    try:
        records.token(prefix, "id")
    except BadRecord:
        problem = f"{prefix!r} is not an incident's id, which is letters and digits."
        raise NotFound(problem, _WHERE_IDS_ARE) from None
    folder, incident = settings.snapshot_dir, None
    files = file_ids(folder, prefix, warn)
    try:
        ids = files | await incident_ids(namespace, prefix) | await snapshot_ids(namespace, prefix)
        id = _only_match(prefix, ids, settings)
        try:
            incident = await read_incident(namespace, id)
        except BadRecord as error:
            warn(f"Skipped the record of incident {id}: {error}.")
        return Detail(id, incident, await find_snapshot(namespace, folder, id, warn))
    except REDIS_ERRORS as error:
        if not files:
            raise
        why = " ".join(explain(settings.redis, error).split())
        warn(f"Only the snapshot's file can be shown. {why}")
        id = _only_match(prefix, files, settings)
        return Detail(id, None, read_file(folder, id, warn))


def _only_match(prefix: str, ids: set[str], settings: Settings) -> str:
    if prefix in ids or len(ids) == 1:
        return prefix if prefix in ids else next(iter(ids))
    if not ids:
        where = f"in namespace {settings.namespace!r}, or in {settings.snapshot_dir}"
        raise NotFound(f"There is no incident or snapshot {prefix!r} {where}.", _WHERE_IDS_ARE)
    some = ", ".join(sorted(ids)[:_CANDIDATES_LISTED_MAX])
    problem = f"{len(ids)} ids start with {prefix!r}, such as {some}."
    raise NotFound(problem, "Give more of the one you mean.")
