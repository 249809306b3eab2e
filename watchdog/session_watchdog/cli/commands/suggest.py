"""`suggest`: limits that healthy runs would have kept."""

import click

from session_watchdog.cli import common
from session_watchdog.cli.filters import Names, any_of, either
from session_watchdog.cli.options import with_settings
from session_watchdog.cli.views.suggestions import print_suggestions
from session_watchdog.config.settings import Settings
from session_watchdog.control.suggestions import suggest_limits


@click.command()
@any_of("service", "NAME", "Only this service.")
@click.option("--reset", is_flag=True, help="Forget the samples, as after a change of model.")
@common.json_option
@with_settings
def suggest(settings: Settings, services: Names, reset: bool, as_json: bool) -> None:
    """Propose limits from what healthy runs needed.

    Each is a round number that is at least twice the longest sample. Run the daemon with --observe
    until there are enough samples, then paste the lines that this prints into your code.
    """
    rows = common.with_redis(
        settings, lambda namespace: suggest_limits(namespace, services, reset, common.warn)
    )
    which = f" of service {either(services)}" if services else ""
    if as_json:
        common.echo_array(rows)
    elif reset:
        click.echo(f"Forgot the samples{which} in namespace {settings.namespace!r}.")
    elif rows:
        print_suggestions(rows)
    else:
        click.echo(
            f"No samples{which} in namespace {settings.namespace!r} yet."
            " A run counts a few seconds after it has ended without an error or an abort."
        )
