"""`ps`: the live sessions."""

import click

from agents_sdk.wire import Json
from session_watchdog.cli import common
from session_watchdog.cli.filters import Labels, Names, filter_options, matches
from session_watchdog.cli.options import with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.store.client import Namespace
from session_watchdog.store.presence import is_watched
from session_watchdog.store.questions import (
    left_by_run,
    may_be_asking,
    question_pages,
    within_request,
)
from session_watchdog.store.sessions import STATUSES, session_pages


@click.command()
@click.option(
    "--status",
    "statuses",
    type=click.Choice(STATUSES, case_sensitive=False),
    multiple=True,
    help="Only this status. Repeatable.",
)
@filter_options
@click.option(
    "--all",
    "unfold",
    is_flag=True,
    help="Show every row and column, as a pipe gets. A terminal gets 200 rows.",
)
@common.json_option
@with_settings
def ps(
    settings: Settings,
    statuses: tuple[str, ...],
    sessions: Names,
    services: Names,
    labels: Labels,
    unfold: bool,
    as_json: bool,
) -> None:
    """List the live sessions, blocked ones first.

    There is one row for each run. BLOCKED is past a limit, being aborted, the victim of a wait
    cycle, or in a silent process. TERMINATED was aborted, but some of its work still runs. WAITING
    does nothing but a declared wait. BUSY has entered a step, and IDLE has not yet.
    """
    for session in sessions:
        common.check_name("session id", session)
    wanted = {"status": statuses, "service": services}

    async def read(namespace: Namespace) -> tuple[list[Json], bool]:
        found, skipped = [], []
        for session in sessions or (None,):
            async for page in session_pages(namespace, session_id=session):
                skipped += page.skipped
                runs = (each.as_json() for each in page.items)
                found += [each for each in runs if matches(each, labels, **wanted)]
        common.warn_skipped(skipped)
        if as_json and any(map(may_be_asking, found)):
            left = left_by_run(
                [each async for page in question_pages(namespace) for each in page.items]
            )
            found = [within_request(each, left.get(each["runId"])) for each in found]
        return found, await is_watched(namespace)

    runs, watched = common.with_redis(settings, read)
    if as_json:
        common.echo_array(runs)
    elif runs:
        # Loading rich takes longer than the query, and JSON has no use for it.
        from session_watchdog.cli.views.sessions import print_sessions

        print_sessions(runs, unfold)
    else:
        which = " that match" if statuses or labels or sessions or services else ""
        click.echo(f"No live sessions{which} in namespace {settings.namespace!r}.")
    if not watched:
        common.warn_unwatched(settings, "hangs go unnoticed and dead processes stay listed")
