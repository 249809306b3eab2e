"""`doctor`: is everything in place, and if not, how to mend it."""

import sys

import click

from session_watchdog.cli import common
from session_watchdog.cli.options import with_sources
from session_watchdog.cli.views.tables import print_findings
from session_watchdog.config.settings import Sources
from session_watchdog.config.values import SettingsError
from session_watchdog.control.checks import Finding, check_all


@click.command()
@common.json_option
@with_sources
def doctor(sources: Sources, as_json: bool) -> None:
    """Check the settings, Redis, the broker and the snapshot folder.

    Each finding is ok, a warning or failed, and says how to mend it. It exits with 1 if any failed.
    It publishes nothing and leaves nothing behind. Run it as the daemon's user.
    """
    try:
        settings = sources.load()
        found = common.with_redis(settings, lambda first: check_all(settings, first.client))
    except SettingsError as error:
        found = [Finding("settings", "failed", f"{error} Until then nothing else is checked.")]
    if as_json:
        common.echo_array([each._asdict() for each in found])
    else:
        print_findings(found)
    sys.exit(1 if any(each.result == "failed" for each in found) else 0)
