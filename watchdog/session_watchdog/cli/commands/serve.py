"""`serve`: the daemon."""

import asyncio
import gc
import os
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import click
import structlog

from agents_sdk.wire.embedded import FOLDER
from session_watchdog.cli.options import load, setting_flag, with_sources
from session_watchdog.config.settings import Settings, Sources, state_folder
from session_watchdog.daemon.wiring import Daemon, Part
from session_watchdog.embedded import (
    EmbeddedError,
    PrivateServers,
    private_servers,
    wanted_broker,
    wanted_redis,
)
from session_watchdog.util import logs
from session_watchdog.util.text import printable

_ALLOCATIONS_A_COLLECTION = 20_000
_SERVER_CHECK_SECONDS = 0.2
_EXIT_SECONDS = 0.5

log = structlog.get_logger()


@click.command()
@click.option(
    "--embedded",
    is_flag=True,
    help="Start a private Redis and broker, on 127.0.0.1 and the ports of --redis and --mqtt,"
    " and serve the dashboard. Only you can read their passwords.",
)
@click.option("--observe", is_flag=True, help="Alert and take snapshots, but never abort.")
@click.option("--check", is_flag=True, help="Check the settings, and exit.")
@setting_flag("http")
@with_sources
def serve(sources: Sources, embedded: bool, observe: bool, check: bool) -> None:
    """Run the daemon.

    It finds hung sessions, publishes alerts, exports snapshots and orders aborts. Of several
    daemons on a namespace, one leads and the others stand by. SIGHUP reloads the policy from the
    settings file.

    It exits with 0 on SIGTERM or SIGINT, and 1 if a part of it or an embedded server failed.
    """
    sources = replace(sources, observe=observe)
    settings = load(sources)
    if check:
        click.echo(printable(f"The settings are valid. Policy: {settings.policy}"))
        return
    runner = asyncio.Runner()
    # Without this, the garbage collector would rescan every imported module throughout a burst.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    with ExitStack() as stack:
        stack.enter_context(logs.to_standard_error())
        parts: dict[str, Part] = {}
        if embedded:
            parts["embedded"] = partial(_until_one_dies, _start_servers(settings, stack))
        daemon = Daemon(settings, sources.load)
        if embedded or settings.http:
            parts |= _web_parts(daemon, stack)
        status = 0 if runner.run(daemon.serve(**parts)) else 1
    # Shutdown is complete. A thread still blocked on a dead host or disk must not delay the exit.
    last_resort = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    last_resort.daemon = True
    last_resort.start()
    runner.close()
    sys.exit(status)


def _start_servers(settings: Settings, stack: ExitStack) -> PrivateServers:
    folder = state_folder() / FOLDER
    try:
        wanted = wanted_redis(settings.redis), wanted_broker(settings.mqtt)
        servers = stack.enter_context(private_servers(folder, *wanted))
    except EmbeddedError as error:
        raise click.ClickException(str(error)) from None
    log.info("embedded_started", redis=str(settings.redis), mqtt=str(settings.mqtt), folder=folder)
    return servers


def _web_parts(daemon: Daemon, stack: ExitStack) -> dict[str, Part]:
    # Imported late, so that a daemon without HTTP pays nothing for it.
    from session_watchdog.daemon.metrics import Monitor
    from session_watchdog.web.endpoint import CannotServe, open_endpoint
    from session_watchdog.web.process import WebProcess

    try:
        endpoint = stack.enter_context(open_endpoint(daemon.settings))
    except CannotServe as error:
        raise click.ClickException(str(error)) from None
    monitor = Monitor(daemon.scanners, daemon.relays)
    return {"metrics": monitor.run, "web": WebProcess(endpoint, daemon.settings, monitor).run}


async def _until_one_dies(servers: PrivateServers) -> None:
    while not (problem := servers.problem()):
        await asyncio.sleep(_SERVER_CHECK_SECONDS)
    log.error("embedded_died", error=problem)
