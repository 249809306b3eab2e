"""`doctor`: is everything in place, and if not, how to mend it."""

import asyncio
import itertools
import sys

import click
from rich.text import Text

from session_watchdog.cli import common
from session_watchdog.cli.options import with_sources
from session_watchdog.cli.views.layout import Lines, display, text
from session_watchdog.config.settings import Settings, SettingsError, Sources
from session_watchdog.control import checks
from session_watchdog.control.checks import Finding
from session_watchdog.store.client import Namespace

_STYLES = {"ok": "green", "warning": "bold yellow", "failed": "bold red"}


@click.command()
@common.json_option
@with_sources
def doctor(sources: Sources, as_json: bool) -> None:
    """Check the settings, Redis, the broker and the snapshot folder.

    Each finding is ok, a warning or failed, and says how to mend it. It exits with 1 if any failed.
    It publishes nothing and leaves nothing behind. Run it as the daemon's user.
    """
    try:
        found = _examine(sources.load())
    except SettingsError as error:
        found = [Finding("settings", "failed", f"{error} Until then nothing else is checked.")]
    if as_json:
        common.echo_array([each._asdict() for each in found])
    else:
        lines = Lines()
        lines.table([_row(each) for each in found])
        display(lines)
    sys.exit(1 if any(each.result == "failed" for each in found) else 0)


def _examine(settings: Settings) -> list[Finding]:
    async def servers(first: Namespace) -> list[Finding]:
        namespaces = [Namespace(first.client, name) for name in settings.namespaces]
        stores, brokers = await asyncio.gather(
            asyncio.gather(*(checks.check_namespace(settings, each) for each in namespaces)),
            asyncio.gather(*(checks.check_mqtt(settings, each.name) for each in namespaces)),
        )
        return [*itertools.chain(*stores), *brokers]

    found = [
        checks.check_settings(settings),
        *common.with_redis(settings, servers),
        checks.check_folder(settings.snapshot_dir),
    ]
    # Namespaces share their servers, and what was found of those is said once.
    return list({_gist(each): each for each in found}.values())


def _gist(finding: Finding) -> Finding:
    """Two readings of one server's memory differ in their figures."""
    return finding._replace(summary="") if finding.check == "memory" else finding


def _row(finding: Finding) -> list[Text]:
    return [
        text((finding.result, _STYLES[finding.result])),
        text((finding.check, "bold")),
        text(finding.summary.replace("\n", " ")),
    ]
