"""`serve`: the daemon."""

import asyncio
import gc
import os
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click
import structlog

from agents_sdk.wire.embedded import FOLDER
from session_watchdog.cli.notifying import NotifyFlags, make_plans, with_notify_flags
from session_watchdog.cli.options import load, setting_flag, with_sources
from session_watchdog.config.settings import Settings, Sources, state_folder
from session_watchdog.control.filters import Filter
from session_watchdog.daemon.wiring import Daemon, Part
from session_watchdog.embedded import (
    EmbeddedError,
    PrivateServers,
    private_servers,
    wanted_broker,
    wanted_redis,
)
from session_watchdog.notify.urls import URLS_VARIABLE
from session_watchdog.util import logs
from session_watchdog.util.text import printable

if TYPE_CHECKING:
    from session_watchdog.notify.forwarder import Plan

_ALLOCATIONS_A_COLLECTION = 20_000
_SERVER_CHECK_SECONDS = 0.2
_EXIT_SECONDS = 0.5

log = structlog.get_logger()


@click.command(context_settings={"allow_extra_args": True})
@click.option(
    "--embedded",
    is_flag=True,
    help="Start a private Redis and broker, on 127.0.0.1 and the ports of --redis and --mqtt,"
    " and serve the dashboard. Only you can read their passwords.",
)
@click.option("--observe", is_flag=True, help="Alert and take snapshots, but never abort.")
@click.option("--check", is_flag=True, help="Check the settings, and exit.")
@click.option(
    "--notify",
    is_flag=True,
    help="Send notifications while it leads, as `notify` does, to the URLs of --urls-file,"
    " SESSION_WATCHDOG_NOTIFY_URLS or the settings file.",
)
@with_notify_flags
@setting_flag("http")
@with_sources
def serve(
    sources: Sources,
    embedded: bool,
    observe: bool,
    check: bool,
    notify: bool,
    notify_flags: NotifyFlags,
) -> None:
    """Run the daemon.

    It finds hung sessions, publishes alerts, exports snapshots and orders aborts. Of several
    daemons on a namespace, one leads and the others stand by. SIGHUP reloads the policy from the
    settings file.

    It exits with 0 on SIGTERM or SIGINT, and 1 if a part of it or an embedded server failed.
    """
    if click.get_current_context().args:
        # Click's own error would put the argument, and any secret in it, into the service's log.
        raise click.UsageError(
            f"serve takes no arguments. Give the URLs for --notify in {URLS_VARIABLE}, in a file"
            " with --urls-file, or as urls under [notify] in the settings file."
        )
    sources = replace(sources, observe=observe)
    settings = load(sources)
    if notify_flags and not notify:
        raise click.UsageError("Without --notify, nobody is notified. Add it.")
    with ExitStack() as stack:
        stack.enter_context(logs.to_standard_error())
        plans = make_plans(settings, notify_flags, Filter()) if notify else {}
        if check:
            click.echo(printable(f"The settings are valid. Policy: {settings.policy}"))
            return
        runner = asyncio.Runner()
        # Without this, the collector would rescan every imported module throughout a burst.
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
        parts: dict[str, Part] = {}
        if embedded:
            parts["embedded"] = partial(_until_one_dies, _start_servers(settings, stack))
        daemon = Daemon(settings, sources.load)
        if embedded or settings.http:
            parts |= _web_parts(daemon, stack)
        if plans:
            parts |= _notify_parts(daemon, plans)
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
    log.info("embedded_started", redis=str(settings.redis), mqtt=settings.mqtt, folder=folder)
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


def _notify_parts(daemon: Daemon, plans: dict[str, "Plan"]) -> dict[str, Part]:
    from session_watchdog.notify.in_daemon import LeaderNotifier  # It needs Apprise.

    parts: dict[str, Part] = {}
    for scanner in daemon.scanners:
        namespace, status = scanner.namespace, partial(daemon.status_of, scanner)
        notifier = LeaderNotifier(
            plans[namespace.name],
            daemon.settings.redis,
            namespace,
            scanner.leadership,
            status,
            scanner.is_in_burst,
        )
        parts[f"notify:{namespace.name}"] = notifier.run
        daemon.before_stopping.append(notifier.finish)
    return parts


async def _until_one_dies(servers: PrivateServers) -> None:
    while not (problem := servers.problem()):
        await asyncio.sleep(_SERVER_CHECK_SECONDS)
    log.error("embedded_died", error=problem)
