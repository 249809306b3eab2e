"""What `abort` and `snapshot` share: find the runs, ask their agents, and wait for the outcome."""

import asyncio
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import click

from session_watchdog.cli import common
from session_watchdog.cli.filters import Names, any_of
from session_watchdog.cli.options import DURATION
from session_watchdog.config.settings import Settings
from session_watchdog.control import orders
from session_watchdog.control.outcomes import Outcome, carry_out
from session_watchdog.store.client import REDIS_ERRORS, Namespace
from session_watchdog.store.orders import Action

_QUIET_SECONDS = 2.0

_Command = TypeVar("_Command", bound=Callable[..., Any])


def target_options(command: _Command) -> _Command:
    options = (
        common.json_option,
        click.option(
            "--timeout",
            type=DURATION,
            default="60s",
            show_default=True,
            help="How long to wait for the outcome.",
        ),
        any_of("run", "ID", "Only this run. SESSION is then optional."),
        click.argument("session", required=False),
    )
    for option in options:
        command = option(command)
    return command


def check_target(session: str | None, runs: Names) -> None:
    if session is None and not runs:
        raise click.UsageError("Name a session, or pass --run. `session-watchdog ps` lists both.")
    common.check_name("session id", session)


async def ask(
    namespace: Namespace, action: Action, session: str | None, runs: Names, timeout: float
) -> list[Outcome]:
    wanted, skipped = await orders.requests_for(namespace, action, session, runs)
    common.warn_skipped(skipped)
    if not wanted:
        why = orders.none_live(namespace, session, runs)
        raise click.ClickException(f"{why} `session-watchdog ps` lists them.")
    if missing := set(runs).difference(each.run.id for each in wanted):
        common.warn(orders.none_live(namespace, session, missing))
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    # Dying here would leave a command behind, to be obeyed at some later time.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            loop.add_signal_handler(number, stop.set)
    notice = loop.call_later(_QUIET_SECONDS, common.warn, "Waiting for the agent...")
    try:
        return await carry_out(namespace, wanted, timeout, stop)
    except REDIS_ERRORS:
        common.warn(f"The outcome is unknown: the agent may still get the {action} request.")
        raise
    finally:
        notice.cancel()


def warn_if_unwatched(settings: Settings, watched: bool) -> None:
    if not watched:
        common.warn_unwatched(settings, "alerts and snapshot files are held back until one does")
