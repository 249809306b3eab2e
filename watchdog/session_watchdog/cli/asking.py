"""What `abort` and `snapshot` share: find the runs, ask their agents, and wait for the outcome."""

import asyncio
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import click

from session_watchdog.cli import common
from session_watchdog.cli.options import DURATION
from session_watchdog.records import Run
from session_watchdog.settings import Settings
from session_watchdog.store.client import REDIS_ERRORS, Namespace
from session_watchdog.store.outcomes import Outcome, carry_out
from session_watchdog.store.requests import Action, Request
from session_watchdog.store.sessions import session_pages

_QUIET_SECONDS = 2.0
_SUMMARIES = {"abort": "An operator aborted it.", "snapshot": "An operator asked for a snapshot."}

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
        click.option(
            "--run", "run_id", metavar="ID", help="Only this run. SESSION is then optional."
        ),
        click.argument("session", required=False),
    )
    for option in options:
        command = option(command)
    return command


def check_target(session: str | None, run_id: str | None) -> None:
    if session is None and run_id is None:
        raise click.UsageError("Name a session, or pass --run. `session-watchdog ps` lists both.")
    common.check_name("session id", session)


async def ask(
    namespace: Namespace, action: Action, session: str | None, run_id: str | None, timeout: float
) -> list[Outcome]:
    runs = await _runs(namespace, session, run_id)
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    # Dying here would leave a command behind, to be obeyed at some later time.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            loop.add_signal_handler(number, stop.set)
    notice = loop.call_later(_QUIET_SECONDS, common.warn, "Waiting for the agent...")
    try:
        wanted = [Request(run, action, _SUMMARIES[action]) for run in runs]
        return await carry_out(namespace, wanted, timeout, stop)
    except REDIS_ERRORS:
        common.warn(f"The outcome is unknown: the agent may still get the {action} request.")
        raise
    finally:
        notice.cancel()


async def _runs(namespace: Namespace, session: str | None, run_id: str | None) -> list[Run]:
    runs, skipped = [], []
    async for page in session_pages(namespace, session_id=session):
        skipped += page.skipped
        runs += [each.run for each in page.items if run_id in (None, each.run.id)]
        if runs and run_id is not None:
            break
    common.warn_skipped(skipped)
    if not runs:
        named = (f"run {run_id!r}", run_id), (f"session {session!r}", session)
        what = " of ".join(words for words, given in named if given is not None)
        raise click.ClickException(
            f"There is no live {what} in namespace {namespace.name!r}."
            " `session-watchdog ps` lists them."
        )
    return runs


def name_of(run: Run) -> str:
    return f"{run.session_id!r} (run {run.id})"


def why_not(outcome: Outcome) -> str:
    """The words for what can go wrong with either request."""
    holder, action = outcome.request.run.holder, outcome.request.action
    process = f"process {holder.pid} on {holder.host}"
    if outcome.result == "ended":
        return "It ended by itself first."
    if outcome.was_heard:
        fate = f"The {action} is under way, and cannot be taken back."
    elif outcome.may_follow:
        fate = f"The request may have reached it: if it runs again, the {action} may still happen."
    else:
        fate = "No request is left waiting for it."
    if outcome.result == "silent":
        return f"Its {process} is silent: dead, frozen, or cut off from Redis. {fate}"
    return f"Its {process} gave no outcome before the wait was over. {fate}"


def warn_if_unwatched(settings: Settings, watched: bool) -> None:
    if not watched:
        common.warn_unwatched(settings, "alerts and snapshot files are held back until one does")
