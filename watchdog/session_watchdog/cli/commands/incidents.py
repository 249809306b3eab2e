"""`incidents`: what has hung, and how it ended."""

import click

from agents_sdk.wire import Json
from session_watchdog.cli import common
from session_watchdog.cli.filters import Labels, Names, any_of, filter_options, matches
from session_watchdog.cli.options import with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.store.client import Namespace
from session_watchdog.store.incidents import incident_pages
from session_watchdog.store.presence import is_watched


@click.command()
@click.option("--open", "only_open", is_flag=True, help="Only those that have not ended.")
@any_of("reason", "REASON", "Only this reason.")
@filter_options
@click.option("--all", "unfold", is_flag=True, help="List them all, not 20 groups of 3.")
@common.json_option
@with_settings
def incidents(
    settings: Settings,
    only_open: bool,
    reasons: Names,
    sessions: Names,
    services: Names,
    labels: Labels,
    unfold: bool,
    as_json: bool,
) -> None:
    """List open and past incidents, grouped by the line where they stuck."""
    state = ("open",) if only_open else ()
    wanted = {"state": state, "reason": reasons, "sessionId": sessions, "service": services}

    async def read(namespace: Namespace) -> tuple[list[Json], bool]:
        found, skipped = [], []
        async for page in incident_pages(namespace):
            skipped += page.skipped
            items = (each.as_json() for each in page.items)
            found += [each for each in items if matches(each, labels, **wanted)]
        common.warn_skipped(skipped)
        return found, await is_watched(namespace)

    found, watched = common.with_redis(settings, read)
    if as_json:
        common.echo_array(found)
    elif found:
        # Loading rich takes longer than the query, and JSON has no use for it.
        from session_watchdog.cli.views.incident_groups import print_groups

        print_groups(found, unfold)
    else:
        which = " that match" if labels or any(wanted.values()) else ""
        click.echo(f"No incidents{which} in namespace {settings.namespace!r}.")
    if not watched:
        common.warn_unwatched(settings, "no incident is being opened or closed")
