"""`snapshot`: where a session is right now, without disturbing it."""

import sys

import click

from agents_sdk.wire import Json
from session_watchdog.cli import common, ordering
from session_watchdog.cli.filters import Names
from session_watchdog.cli.options import with_settings
from session_watchdog.cli.views.incident import snapshot_heading
from session_watchdog.cli.views.layout import Lines, display
from session_watchdog.cli.views.snapshot import render_snapshot
from session_watchdog.config.settings import Settings
from session_watchdog.control import orders
from session_watchdog.store.client import Namespace
from session_watchdog.store.presence import is_watched
from session_watchdog.util.terminal import printable


@click.command()
@ordering.target_options
@click.option("--all", "unfold", is_flag=True, help="Unfold library frames, steps and notes.")
@with_settings
def snapshot(
    settings: Settings,
    session: str | None,
    runs: Names,
    timeout: float,
    as_json: bool,
    unfold: bool,
) -> None:
    """Take a snapshot of every live run of a session, and let it run on.

    It works as `abort` does. A result is taken, snapshot_failed, silent, ended or unfinished.

    Put -- before a SESSION that starts with a dash.
    """
    ordering.check_target(session, runs)

    async def work(namespace: Namespace) -> tuple[list[Json], bool]:
        outcomes = await ordering.ask(namespace, "snapshot", session, runs, timeout)
        results = [await orders.snapshot_result(namespace, each, common.warn) for each in outcomes]
        return results, await is_watched(namespace)

    results, watched = common.with_redis(settings, work)
    if as_json:
        common.echo_array(results)
    else:
        _print(results, unfold)
    ordering.warn_if_unwatched(settings, watched)
    sys.exit(0 if all(each["result"] == "taken" for each in results) else 1)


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
