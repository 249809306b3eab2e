"""`abort`: an operator stops a session."""

import sys

import click

from session_watchdog.cli import common, ordering
from session_watchdog.cli.filters import Names
from session_watchdog.cli.options import with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.control import orders
from session_watchdog.control.outcomes import Outcome
from session_watchdog.store.client import Namespace
from session_watchdog.store.presence import is_watched
from session_watchdog.util.terminal import printable


@click.command()
@ordering.target_options
@with_settings
def abort(
    settings: Settings, session: str | None, runs: Names, timeout: float, as_json: bool
) -> None:
    """Abort every live run of a session, and wait until its work has stopped.

    The request goes straight to the agent: it needs no daemon, and no policy applies. If it gets no
    answer, it is withdrawn. Each run's result is aborted, abort_failed, observe_only, silent,
    ended, refused or unfinished, and any but the first exits with 1.

    Put -- before a SESSION that starts with a dash.
    """
    ordering.check_target(session, runs)

    async def work(namespace: Namespace) -> tuple[list[Outcome], bool]:
        outcomes = await ordering.ask(namespace, "abort", session, runs, timeout)
        return outcomes, await is_watched(namespace)

    outcomes, watched = common.with_redis(settings, work)
    results = [orders.abort_result(each) for each in outcomes]
    if as_json:
        common.echo_array(results)
    else:
        for each in results:
            click.echo(printable(each["summary"]), err=each["result"] != "aborted")
    ordering.warn_if_unwatched(settings, watched)
    sys.exit(0 if all(each.result == "aborted" for each in outcomes) else 1)
