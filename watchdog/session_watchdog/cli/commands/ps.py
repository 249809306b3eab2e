"""`ps`: the live sessions."""

import click

from agents_sdk.wire import Json
from session_watchdog.cli import common
from session_watchdog.cli.filters import with_filter
from session_watchdog.cli.options import with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.control.filters import Filter
from session_watchdog.control.lists import list_sessions
from session_watchdog.store.client import Namespace
from session_watchdog.store.presence import is_observed
from session_watchdog.store.sessions import STATUSES

_OBSERVING = "The daemon is in observe mode: it reports hangs, and aborts nothing."


@click.command()
@click.option(
    "--status",
    "statuses",
    type=click.Choice(STATUSES, case_sensitive=False),
    multiple=True,
    help="Only this status. Repeatable.",
)
@with_filter
@click.option(
    "--all",
    "unfold",
    is_flag=True,
    help="Show every row and column, as a pipe gets. A terminal gets 200 rows.",
)
@common.json_option
@with_settings
def ps(settings: Settings, wanted: Filter, unfold: bool, as_json: bool) -> None:
    """List the live sessions, blocked ones first.

    There is one row for each run. BLOCKED is past a limit, being aborted, the victim of a wait
    cycle, or in a silent process. TERMINATED was aborted, but some of its work still runs. WAITING
    does nothing but a declared wait. BUSY has entered a step, and IDLE has not yet.
    """
    for session in wanted.sessions:
        common.check_name("session id", session)

    async def read(namespace: Namespace) -> tuple[list[Json], bool]:
        return await list_sessions(namespace, wanted, common.warn), await is_observed(namespace)

    (runs, observes), warning = common.with_daemon_check(
        settings, read, "hangs go unnoticed and dead processes stay listed"
    )
    if as_json:
        common.echo_array(runs)
    elif runs:
        from session_watchdog.cli.views.sessions import print_sessions

        print_sessions(runs, unfold)
    else:
        common.echo_none("live sessions", bool(wanted), settings)
    common.warn(warning or (_OBSERVING if observes else None))
