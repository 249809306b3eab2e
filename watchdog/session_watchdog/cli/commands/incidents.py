"""`incidents`: what has hung, and how it ended."""

import time
from dataclasses import replace

import click

from session_watchdog.cli import common
from session_watchdog.cli.filters import any_of, with_filter
from session_watchdog.cli.options import with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.control.filters import Filter
from session_watchdog.control.lists import list_incidents
from session_watchdog.domain.periods import Period


@click.command()
@click.option("--open", "only_open", is_flag=True, help="Only those that have not ended.")
@click.option(
    "--since",
    metavar="WHEN",
    help="Only those that opened since then, or are still open. Give how long ago, such as 24h, or"
    " a time, such as 2026-01-05T14:30.",
)
@click.option("--until", metavar="WHEN", help="Only those that opened before then.")
@any_of("peer", "HOST", "Only those that waited for this host.")
@any_of("model", "NAME", "Only those that waited for this model.")
@any_of("reason", "REASON", "Only this reason.")
@with_filter
@click.option("--all", "unfold", is_flag=True, help="List them all, not 20 groups of 3.")
@common.json_option
@with_settings
def incidents(
    settings: Settings,
    wanted: Filter,
    only_open: bool,
    since: str | None,
    until: str | None,
    unfold: bool,
    as_json: bool,
) -> None:
    """List open and past incidents, grouped by the line where they stuck.

    Those at several lines that waited for one provider are one group. A time without a zone is
    local. With --since or --until, a chart shows when they opened.
    """
    try:
        period = Period.parse(since, until, round(time.time() * 1000), None)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    wanted = replace(wanted, states=["open"] if only_open else [])
    found, warning = common.with_daemon_check(
        settings,
        lambda namespace: list_incidents(namespace, wanted, period, common.warn),
        "no incident is being opened or closed",
    )
    if as_json:
        common.echo_array(found)
    elif found:
        from session_watchdog.cli.views.incident_groups import print_groups

        print_groups(found, period, unfold)
    else:
        common.echo_none("incidents", bool(wanted or period), settings)
    common.warn(warning)
