"""`snapshot`: where a session is right now, without disturbing it."""

import sys

import click

from agents_sdk.wire import Json
from session_watchdog.cli import asking, common
from session_watchdog.cli.incident_view import snapshot_heading
from session_watchdog.cli.layout import Lines, display
from session_watchdog.cli.options import with_settings
from session_watchdog.cli.snapshot_view import render_snapshot
from session_watchdog.records import BadRecord
from session_watchdog.settings import Settings
from session_watchdog.store.client import Namespace
from session_watchdog.store.outcomes import Outcome
from session_watchdog.store.presence import is_watched
from session_watchdog.store.snapshots import read_snapshot
from session_watchdog.terminal import printable


@click.command()
@asking.target_options
@click.option("--all", "unfold", is_flag=True, help="Unfold library frames, steps and notes.")
@with_settings
def snapshot(
    settings: Settings,
    session: str | None,
    run_id: str | None,
    timeout: float,
    as_json: bool,
    unfold: bool,
) -> None:
    """Take a snapshot of every live run of a session, and let it run on.

    Put -- before a SESSION that starts with a dash.
    """
    asking.check_target(session, run_id)

    async def work(namespace: Namespace) -> tuple[list[Json], bool]:
        outcomes = await asking.ask(namespace, "snapshot", session, run_id, timeout)
        return [await _result(namespace, each) for each in outcomes], await is_watched(namespace)

    results, watched = common.with_redis(settings, work)
    if as_json:
        common.echo_array(results)
    else:
        _print(results, unfold)
    asking.warn_if_unwatched(settings, watched)
    sys.exit(0 if all(each["result"] == "taken" for each in results) else 1)


async def _result(namespace: Namespace, outcome: Outcome) -> Json:
    request, event = outcome.request, outcome.event
    result, path = outcome.result, event.get("snapshotPath")
    why = event.get("summary") if result == "snapshot_failed" else asking.why_not(outcome)
    try:
        taken = await read_snapshot(namespace, request.subject)
    except BadRecord as error:
        taken, result, why = None, "snapshot_failed", f"What its agent sent is unusable: {error}."
    name = asking.name_of(request.run)
    if taken is not None and result == "snapshot_failed":
        common.warn(str(why))  # Only its file is missing.
    if taken is not None:
        result = "taken"
    return {
        "sessionId": request.run.session_id,
        "runId": request.run.id,
        "result": result,
        "snapshotId": request.subject if result == "taken" else None,
        "snapshotPath": path,
        "summary": f"Took a snapshot of {name}."
        if result == "taken"
        else f"No snapshot of {name} was taken. {why}",
        "snapshot": taken,
    }


def _print(results: list[Json], unfold: bool) -> None:
    lines = Lines()
    for each in results:
        if each["snapshot"] is not None:
            lines.extend(snapshot_heading(each["snapshotId"], each["snapshot"]))
            lines.extend(render_snapshot(each["snapshot"], unfold=unfold))
        if each["snapshotPath"]:
            lines.heading(("Saved on the daemon's host as ", "dim"), str(each["snapshotPath"]))
    display(lines)
    for each in results:
        if each["result"] != "taken":
            click.echo(printable(each["summary"]), err=True)
