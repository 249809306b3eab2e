"""`show`: one incident's timeline and snapshot."""

import json

import click

from session_watchdog.cli import common
from session_watchdog.cli.options import with_settings
from session_watchdog.cli.views.incident import print_detail
from session_watchdog.config.settings import Settings
from session_watchdog.control.incidents import look_up


@click.command()
@click.argument("prefix", metavar="INCIDENT")
@click.option("--all", "unfold", is_flag=True, help="Unfold library frames, steps and notes.")
@common.json_option
@with_settings
def show(settings: Settings, prefix: str, unfold: bool, as_json: bool) -> None:
    """Show an incident's timeline and snapshot.

    INCIDENT is the id of an incident or of a snapshot, or enough of its start to be unique. The
    snapshot comes from Redis, or else from the snapshot folder.
    """
    found = common.with_redis(settings, lambda each: look_up(each, settings, prefix, common.warn))
    if found.incident is None and found.snapshot is None:
        raise click.ClickException(f"Nothing that is left of {found.id} can be read.")
    if as_json:
        click.echo(json.dumps(found.as_json(), indent=2))
    else:
        print_detail(found, settings.snapshot_dir, unfold)
