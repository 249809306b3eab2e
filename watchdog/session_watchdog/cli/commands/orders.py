"""`abort` and `snapshot`: send an order to the agent, and wait for the outcome."""

import asyncio
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from agents_sdk.wire import Json
from session_watchdog.cli import common
from session_watchdog.cli.filters import Names, any_of
from session_watchdog.cli.options import DURATION, with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.control import orders
from session_watchdog.store.client import Namespace
from session_watchdog.store.orders import Action
from session_watchdog.util.text import printable

_QUIET_SECONDS = 2.0

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _target_options(command: _Command) -> _Command:
    options = (
        common.json_option,
        click.option(
            "--timeout",
            type=DURATION,
            default="60s",
            show_default=True,
            help="How long to wait for the outcome.",
        ),
        common.by_option("Who asks, for the record."),
        any_of("run", "ID", "Only this run. SESSION is then optional."),
        click.argument("session", required=False),
    )
    for option in options:
        command = option(command)
    return command


def _order(
    settings: Settings, action: Action, session: str | None, runs: Names, timeout: float, by: str
) -> tuple[list[Json], str | None]:
    """Returns the result for each run, and the warning of `with_daemon_check`."""
    if session is None and not runs:
        raise click.UsageError("Name a session, or pass --run. `session-watchdog ps` lists both.")
    common.check_name("session id", session)

    async def work(namespace: Namespace) -> list[Json]:
        wanted = await orders.prepare(namespace, action, session, runs, by, common.warn)
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        # Exiting at once would leave the order in Redis, for the agent to obey at some later time.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, stop.set)
        notice = loop.call_later(_QUIET_SECONDS, common.warn, "Waiting for the agent...")
        try:
            return await orders.execute(namespace, wanted, timeout, stop, common.warn)
        finally:
            notice.cancel()

    held_back = "alerts and snapshot files are held back until one does"
    return common.with_daemon_check(settings, work, held_back)


@click.command()
@_target_options
@with_settings
def abort(
    settings: Settings, session: str | None, runs: Names, timeout: float, by: str, as_json: bool
) -> None:
    """Abort every live run of a session, and wait until its work has stopped.

    The request goes straight to the agent: it needs no daemon, and no policy applies. If it gets no
    answer, it is withdrawn. Each run's result is aborted, abort_failed, observe_only, silent,
    ended, refused or unfinished, and any but the first exits with 1.

    Put -- before a SESSION that starts with a dash.
    """
    results, warning = _order(settings, "abort", session, runs, timeout, by)
    if as_json:
        common.echo_array(results)
    else:
        for each in results:
            click.echo(printable(each["summary"]), err=each["result"] != "aborted")
    common.warn(warning)
    sys.exit(0 if all(map(orders.succeeded, results)) else 1)


@click.command()
@_target_options
@click.option("--all", "unfold", is_flag=True, help="Unfold library frames, steps and notes.")
@with_settings
def snapshot(
    settings: Settings,
    session: str | None,
    runs: Names,
    timeout: float,
    by: str,
    as_json: bool,
    unfold: bool,
) -> None:
    """Take a snapshot of every live run of a session, and let it run on.

    It works as `abort` does. A result is taken, snapshot_failed, silent, ended or unfinished.

    Put -- before a SESSION that starts with a dash.
    """
    results, warning = _order(settings, "snapshot", session, runs, timeout, by)
    if as_json:
        common.echo_array(results)
    else:
        from session_watchdog.cli.views.incident import print_snapshots

        print_snapshots(results, unfold)
        for each in results:
            if not orders.succeeded(each):
                click.echo(printable(each["summary"]), err=True)
    common.warn(warning)
    sys.exit(0 if all(map(orders.succeeded, results)) else 1)
