"""`show`: one incident's timeline and snapshot."""

import json
from dataclasses import dataclass
from pathlib import Path

import click

from agents_sdk.wire import Json
from session_watchdog.cli import common
from session_watchdog.cli.options import with_settings
from session_watchdog.cli.views.incident import incident_heading, render_timeline, snapshot_heading
from session_watchdog.cli.views.layout import Lines, display
from session_watchdog.cli.views.snapshot import render_snapshot
from session_watchdog.config.settings import Settings
from session_watchdog.domain import records
from session_watchdog.domain.records import BadRecord
from session_watchdog.store.client import Namespace
from session_watchdog.store.incidents import Incident, incident_ids, read_incident
from session_watchdog.store.snapshot_folder import path_of, read_file
from session_watchdog.store.snapshots import read_snapshot, snapshot_ids
from session_watchdog.util.terminal import printable

_CANDIDATES_LISTED_MAX = 5
_WHERE_IDS_ARE = "`session-watchdog incidents` lists the ids."


@dataclass
class _Found:
    id: str
    incident: Incident | None = None
    snapshot: Json | None = None


@click.command()
@click.argument("prefix", metavar="INCIDENT")
@click.option("--all", "unfold", is_flag=True, help="Unfold library frames, steps and notes.")
@common.json_option
@with_settings
def show(settings: Settings, prefix: str, unfold: bool, as_json: bool) -> None:
    """Show an incident's timeline and snapshot.

    INCIDENT is the id of an incident or of a snapshot, or enough of its start to be unique. The
    snapshot comes from Redis, or else from the snapshot folder.
    """
    try:
        records.token(prefix, "id")
    except BadRecord:
        raise click.ClickException(
            f"{prefix!r} is not an incident's id, which is letters and digits. {_WHERE_IDS_ARE}"
        ) from None
    found = _find(settings, prefix)
    if found.snapshot is None:
        found.snapshot = read_file(settings.snapshot_dir, found.id, common.warn)
    if found.incident is None and found.snapshot is None:
        raise click.ClickException(f"Nothing that is left of {found.id} can be read.")
    if as_json:
        incident = found.incident
        document = {
            "incident": incident and incident.as_json(),
            "timeline": incident.timeline if incident else [],
            "snapshot": found.snapshot,
        }
        click.echo(json.dumps(document, indent=2))
    else:
        display(_rendered(found, settings.snapshot_dir, unfold))


def _find(settings: Settings, prefix: str) -> _Found:
    pattern = path_of(Path(), f"{prefix}*").name
    try:
        files = [path.stem.partition("-")[2] for path in settings.snapshot_dir.glob(pattern)]
    except OSError as error:
        common.warn(f"{settings.snapshot_dir} cannot be read ({error.strerror}).")
        files = []

    async def read(namespace: Namespace) -> _Found:
        ids = await incident_ids(namespace, prefix) | await snapshot_ids(namespace, prefix)
        found = _Found(_only(prefix, ids.union(files), settings))
        try:
            found.incident = await read_incident(namespace, found.id)
        except BadRecord as error:
            common.warn(f"Skipped the record of incident {found.id}: {error}.")
        try:
            found.snapshot = await read_snapshot(namespace, found.id)
        except BadRecord as error:
            common.warn(f"Skipped the snapshot in Redis: {error}.")
        return found

    try:
        return common.with_redis(settings, read)
    except common.RedisFailed as error:
        if not files:
            raise
        common.warn(f"Only the snapshot's file can be shown. {' '.join(error.message.split())}")
        return _Found(_only(prefix, set(files), settings))


def _only(prefix: str, ids: set[str], settings: Settings) -> str:
    if prefix in ids:
        return prefix
    if not ids:
        raise click.ClickException(
            f"There is no incident or snapshot {prefix!r} in namespace {settings.namespace!r},"
            f" or in {printable(settings.snapshot_dir)}. {_WHERE_IDS_ARE}"
        )
    if len(ids) > 1:
        some = printable(", ".join(sorted(ids)[:_CANDIDATES_LISTED_MAX]))
        raise click.ClickException(
            f"{len(ids)} ids start with {prefix!r}, such as {some}. Give more of the one you mean."
        )
    return ids.pop()


def _rendered(found: _Found, folder: Path, unfold: bool) -> Lines:
    incident, snapshot = found.incident, found.snapshot
    lines = incident_heading(incident) if incident else snapshot_heading(found.id, snapshot or {})
    if snapshot is not None:
        lines.extend(render_snapshot(snapshot, unfold=unfold))
    elif incident is not None:
        if stuck_at := incident.base["stuckAt"]:
            lines.heading(("Stuck at ", "bold"), (stuck_at, "bold red"))
        lines.heading((_why_no_snapshot(incident, folder), "yellow"))
    if incident is not None:
        lines.extend(render_timeline(incident))
    return lines


def _why_no_snapshot(incident: Incident, folder: Path) -> str:
    if incident.event("snapshot_exported"):
        return (
            f"Its snapshot is no longer in Redis, and not in {folder}. Run this on the daemon's"
            " host, with the daemon's --snapshot-dir."
        )
    if incident.base["reason"] == "process_silent":
        return (
            "There is no snapshot: a silent process cannot take one. Under"
            " `session-watchdog run`, its stacks are taken from outside."
        )
    return "There is no snapshot." if incident.outcome else "No snapshot has arrived yet."
