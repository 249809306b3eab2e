"""`serve`: the daemon."""

import asyncio
from dataclasses import replace

import click

from session_watchdog import daemon
from session_watchdog.cli.options import with_settings
from session_watchdog.settings import Settings


@click.command()
@click.option("--observe", is_flag=True, help="Alert and take snapshots, but never abort.")
@with_settings
def serve(settings: Settings, observe: bool) -> None:
    """Run the daemon."""
    asyncio.run(daemon.serve(replace(settings, policy=replace(settings.policy, observe=observe))))
