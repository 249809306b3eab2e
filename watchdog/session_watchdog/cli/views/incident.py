"""An incident for a person to read: what happened, to whom, and when."""

from datetime import datetime
from pathlib import Path

from agents_sdk.wire import Json
from session_watchdog.cli.views.layout import Lines, display, pairs, shown, span, text
from session_watchdog.cli.views.snapshot import render_snapshot
from session_watchdog.control.incidents import Detail
from session_watchdog.domain.events import WOULD_ABORT
from session_watchdog.domain.places import objects
from session_watchdog.store.incidents import Incident

_OUTCOMES = {
    "session_aborted": ("aborted", "yellow"),
    "step_recovered": ("saved", "green"),
    "session_recovered": ("recovered", "green"),
    "session_ended": ("ended", "green"),
    "session_lost": ("lost", "red"),
}


def print_detail(found: Detail, folder: Path, unfold: bool) -> None:
    incident, snapshot = found.incident, found.snapshot
    lines = _incident_heading(incident) if incident else _snapshot_heading(found.id, snapshot or {})
    if snapshot is not None:
        lines.extend(render_snapshot(snapshot, unfold=unfold))
    elif incident is not None:
        if stuck_at := incident.base["stuckAt"]:
            lines.heading(("Stuck at ", "bold"), (stuck_at, "bold red"))
        lines.heading((_why_no_snapshot(incident, folder), "yellow"))
    if incident is not None:
        lines.extend(_timeline(incident))
    display(lines)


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


def print_snapshots(results: list[Json], unfold: bool) -> None:
    lines = Lines()
    for each in results:
        if each["snapshot"] is not None:
            lines.extend(_snapshot_heading(each["snapshotId"], each["snapshot"]))
            lines.extend(render_snapshot(each["snapshot"], unfold=unfold))
        if each["snapshotPath"]:
            lines.heading(("Saved on the daemon's host as ", "dim"), str(each["snapshotPath"]))
    display(lines)


def outcome_of(incident: Json) -> tuple[str, str]:
    """The word for an incident's outcome, and its colour."""
    if outcome := incident["outcome"]:
        return _OUTCOMES.get(outcome, (shown(outcome), "yellow"))
    return ("abort failed", "red") if incident["abortFailed"] else ("open", "yellow")


def _incident_heading(incident: Incident) -> Lines:
    facts, lines = incident.as_json(), Lines()
    word, colour = outcome_of(facts)
    lines.add(
        (f"Incident {incident.id}  ", "bold"),
        (shown(facts["reason"]), "bold red"),
        "  ",
        (word, f"bold {colour}"),
    )
    # The summary of a wait cycle has one line for each edge.
    is_cycle = facts["reason"] == "wait_cycle"
    for line in incident.summary.split("\n") if is_cycle else [incident.summary]:
        lines.add(line, lead="  " if is_cycle else "")
    if facts["wouldAbort"]:
        lines.add((WOULD_ABORT, "yellow"))
    lines.extend(_identity(facts))
    return lines


def _snapshot_heading(id: str, snapshot: Json) -> Lines:
    lines = Lines()
    lines.add((f"Snapshot {id}  ", "bold"), shown(snapshot.get("reason")))
    lines.add(
        f"Taken at {shown(snapshot.get('time'))}, {span(snapshot.get('ageMs'))} into the run."
    )
    lines.extend(_identity(snapshot))
    return lines


def _identity(facts: Json) -> Lines:
    session, run, service, pid, host = (
        shown(facts.get(name)) for name in ("sessionId", "runId", "service", "pid", "host")
    )
    unmet = facts.get("unmet")
    rows = {
        "Session": text((session, "bold"), (f"  run {run}", "dim")),
        "Process": text(f"{service}, pid {pid} on {host}"),
        "Step": text(str(facts.get("stagnantStep") or "")),
        "Model": text(str(facts.get("model") or "")),
        "Peer": text(str(facts.get("peer") or "")),
        "Phase": text(str(facts.get("phase") or "")),
        "Unmet": text((", ".join(map(str, unmet)) if isinstance(unmet, list) else "", "yellow")),
        "Labels": text(pairs(facts.get("labels"))),
        "Trace": text(str(facts.get("traceId") or "")),
        "Silenced": text(_silenced(facts.get("silenced"))),
    }
    lines = Lines()
    lines.table([[text((name, "dim")), value] for name, value in rows.items() if value])
    return lines


def _silenced(note: object) -> str:
    if not isinstance(note, dict):
        return ""
    why = f": {note['comment']}" if note.get("comment") else ""
    return f"by {note.get('by')} (silence {note.get('silenceId')}){why}"


def _timeline(incident: Incident) -> Lines:
    lines = Lines()
    lines.add(("Timeline", "bold"), (f" from {incident.time}", "dim"))
    events = incident.timeline
    if not incident.event("deadlock_detected"):
        events = [{"type": "opened", "time": incident.time, "summary": ""}, *events]
    for event in events:
        is_bad = event["type"] in ("abort_failed", "snapshot_failed", "session_lost")
        when = f"  {_since(incident.time, event['time']):>7}  "
        lines.add((event["type"], "bold red" if is_bad else ""), lead=(when, "dim"))
        _add_detail(lines, event, " " * (len(when) + 2))
    if incident.outcome is None:
        lines.add(("still open", "yellow"), lead=" " * 11)
    return lines


def _add_detail(lines: Lines, event: Json, indent: str) -> None:
    if event["type"] == "snapshot_exported":
        lines.add((shown(event.get("snapshotPath")), "dim"), lead=indent)
    elif event["type"] not in ("opened", "deadlock_detected", "session_aborted"):
        lines.add((event["summary"], "dim"), lead=indent)
    left = "leftRunning" if "leftRunning" in event else "strayTasks"
    titles = {"leakedThreads": "Leaked thread", "notStopped": "Not stopped:", left: "Left running:"}
    for field, title in titles.items():
        for worker in objects(event, field):
            where = f" at {worker['stuckAt']}" if worker.get("stuckAt") else ""
            lines.add((f"{title} {shown(worker.get('name'))}{where}", "yellow"), lead=indent)


def _since(start: str, time: str) -> str:
    try:
        seconds = (datetime.fromisoformat(time) - datetime.fromisoformat(start)).total_seconds()
    except (ValueError, TypeError):
        return "-"
    return f"+{span(max(seconds, 0) * 1000)}"
