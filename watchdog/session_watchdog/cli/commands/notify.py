"""`notify`: forwards the alerts to people."""

import asyncio
import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from session_watchdog.cli.filters import with_filter
from session_watchdog.cli.notifying import NotifyFlags, make_plans, with_notify_flags
from session_watchdog.cli.options import BadSettings, with_settings
from session_watchdog.config.settings import Settings, state_folder
from session_watchdog.control.filters import Filter
from session_watchdog.notify.message import Message
from session_watchdog.notify.state_file import StateError, StateFile
from session_watchdog.util import logs
from session_watchdog.util.text import printable

if TYPE_CHECKING:
    from session_watchdog.notify.forwarder import Plan


@click.command()
@click.argument("urls", metavar="[URL]...", nargs=-1)
@with_notify_flags
@with_filter
@click.option(
    "--state",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Keeps its position and unsent messages.  [default: in the state folder]",
)
@click.option("--test", is_flag=True, help="Send each target a test message, and exit.")
@with_settings
def notify(
    settings: Settings,
    urls: tuple[str, ...],
    notify_flags: NotifyFlags,
    wanted: Filter,
    state: Path | None,
    test: bool,
) -> None:
    """Forward the alerts to chat, mail, pagers and webhooks.

    Each URL is one of Apprise's, such as slack://TOKEN/CHANNEL or json://HOST/PATH. Every local
    user can read an argument, so put one that holds a secret in --urls-file, in
    SESSION_WATCHDOG_NOTIFY_URLS, or under [notify] in the settings file. `serve --notify` does the
    same inside the daemon, but cannot report the daemon's own death.
    """
    with logs.to_standard_error():
        plan = make_plans(settings, replace(notify_flags, urls=urls), wanted)[settings.namespace]
        if test:
            return asyncio.run(_try(plan))
        from session_watchdog.notify.standalone import Standalone  # It needs Apprise.

        try:
            with StateFile(state or _default_state(settings, wanted)) as file:
                asyncio.run(Standalone(settings, file).run(plan))
        except StateError as error:
            raise BadSettings(printable(error)) from None


def _default_state(settings: Settings, wanted: Filter) -> Path:
    """Each set of filters gets its own state file, so that several `notify` need no --state."""
    # Existing files are named by a hash of this exact form, with a single value not in a list.
    chosen = sorted(wanted.services), sorted(wanted.sessions)
    names = [each if each[1:] else next(iter(each), None) for each in chosen]
    pairs = sorted((name, value) for name, values in wanted.labels.items() for value in values)
    source = str(settings.mqtt or settings.redis)
    selection = json.dumps([source, settings.namespace, *names, pairs]).encode()
    return state_folder() / "notify" / f"{hashlib.sha256(selection).hexdigest()[:16]}.json"


async def _try(plan: "Plan") -> None:
    targets = plan.targets
    message = Message(plan.composer.title("a test"), "Alerts will arrive here.", "info")
    problems = await asyncio.gather(*(target.send(message) for target in targets))
    for target, problem in zip(targets, problems, strict=True):
        click.echo(f"Target {target.name}: {f'not sent: {problem}' if problem else 'sent'}.")
    if any(problems):
        raise click.ClickException(
            "Not every target got the message. `apprise -vv -b test URL` shows the whole"
            " exchange with one, secrets included."
        )
