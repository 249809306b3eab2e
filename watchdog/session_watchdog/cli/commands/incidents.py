"""`incidents`: what has hung, and how it ended."""

from dataclasses import replace

import click

from session_watchdog.cli import common
from session_watchdog.cli.filters import any_of, with_filter
from session_watchdog.cli.options import with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.control.filters import Filter
from session_watchdog.control.lists import list_incidents


@click.command()
@click.option("--open", "only_open", is_flag=True, help="Only those that have not ended.")
@any_of("reason", "REASON", "Only this reason.")
@with_filter
@click.option("--all", "unfold", is_flag=True, help="List them all, not 20 groups of 3.")
@common.json_option
@with_settings
def incidents(
    settings: Settings, wanted: Filter, only_open: bool, unfold: bool, as_json: bool
) -> None:
    """List open and past incidents, grouped by the line where they stuck."""
    wanted = replace(wanted, states=["open"] if only_open else [])
    found, warning = common.with_daemon_check(
        settings,
        lambda namespace: list_incidents(namespace, wanted, common.warn),
        "no incident is being opened or closed",
    )
    if as_json:
        common.echo_array(found)
    elif found:
        from session_watchdog.cli.views.incident_groups import print_groups

        print_groups(found, unfold)
    else:
        common.echo_none("incidents", bool(wanted), settings)
    common.warn(warning)
