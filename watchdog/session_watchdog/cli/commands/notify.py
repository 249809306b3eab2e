"""`notify`: forwards the alerts to people."""

import asyncio
import hashlib
import json
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from session_watchdog.cli.filters import with_filter
from session_watchdog.cli.options import DURATION, BadSettings, with_settings
from session_watchdog.config.settings import Settings, state_folder
from session_watchdog.control.filters import Filter
from session_watchdog.notify.message import Composer, Message
from session_watchdog.notify.state_file import StateError, StateFile
from session_watchdog.notify.urls import (
    DASHBOARD_VARIABLE,
    URLS_VARIABLE,
    BadUrls,
    dashboard_root,
    target_urls,
)
from session_watchdog.subscriber.event import Event
from session_watchdog.util import logs
from session_watchdog.util.text import printable

if TYPE_CHECKING:
    from session_watchdog.notify.target import Target

_PAUSE_SECONDS_MAX = 24 * 3600


def _pause(ctx: click.Context, param: click.Parameter, seconds: float) -> float:
    if seconds > _PAUSE_SECONDS_MAX:
        raise click.BadParameter("It would hold alerts back for over a day. Give a shorter time.")
    return seconds


@click.command()
@click.argument("urls", metavar="[URL]...", nargs=-1)
@click.option(
    "--urls-file", "urls_files", metavar="FILE", multiple=True, help="A file with one URL a line."
)
@click.option(
    "--dashboard",
    metavar="URL",
    envvar=DASHBOARD_VARIABLE,
    help=f"The dashboard's address, for links.  [env: {DASHBOARD_VARIABLE}]",
)
@click.option(
    "--group-wait",
    type=DURATION,
    default="5s",
    callback=_pause,
    show_default=True,
    help="How long a message waits for the rest of a burst.",
)
@click.option(
    "--group-interval",
    type=DURATION,
    default="30s",
    callback=_pause,
    show_default=True,
    help="The least time between two messages to one target.",
)
@click.option("--warnings", is_flag=True, help="Forward stall warnings too.")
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
    urls_files: tuple[str, ...],
    dashboard: str | None,
    group_wait: float,
    group_interval: float,
    warnings: bool,
    wanted: Filter,
    state: Path | None,
    test: bool,
) -> None:
    """Forward the alerts to chat, mail, pagers and webhooks.

    Each URL is one of Apprise's, such as slack://TOKEN/CHANNEL or json://HOST/PATH. Every local
    user can read an argument, so put one that holds a secret in --urls-file, or in
    SESSION_WATCHDOG_NOTIFY_URLS.
    """
    if find_spec("apprise") is None:
        raise BadSettings(
            "`notify` sends through Apprise, which is not installed. Install Session Watchdog"
            " with its `notify` extra: in a checkout, `pip install '.[notify]'`."
        )
    # Imported late, since `--help` must work without Apprise.
    from session_watchdog.notify.delivery import Pace
    from session_watchdog.notify.forwarder import Forwarder
    from session_watchdog.notify.target import BadTarget, Target, silence_libraries

    def is_wanted(event: Event) -> bool:
        facts = {"service": event.service, "sessionId": event.session_id, "labels": event.labels}
        is_kept = warnings or event.type != "stall_warning"
        return is_kept and bool(wanted.select([facts]))

    with logs.to_standard_error():
        silence_libraries()
        try:
            given = target_urls(urls, urls_files, os.environ.get(URLS_VARIABLE, ""))
            composer = Composer(settings.namespace, dashboard and dashboard_root(dashboard))
            targets = [Target(number, url) for number, url in enumerate(given, start=1)]
            if test:
                return asyncio.run(_try(targets, composer))
            path = state or _default_state(settings, wanted)
            with StateFile(path) as file:
                pace = Pace(group_wait, group_interval)
                asyncio.run(Forwarder(settings, targets, file, composer, pace, is_wanted).run())
        except (BadUrls, BadTarget, StateError) as error:
            raise BadSettings(printable(error)) from None


def _default_state(settings: Settings, wanted: Filter) -> Path:
    """Each set of filters gets its own state file, so that several `notify` need no --state."""
    # Existing files are named by a hash of this exact form, with a single value not in a list.
    chosen = sorted(wanted.services), sorted(wanted.sessions)
    names = [each if each[1:] else next(iter(each), None) for each in chosen]
    pairs = sorted((name, value) for name, values in wanted.labels.items() for value in values)
    selection = json.dumps([str(settings.mqtt), settings.namespace, *names, pairs]).encode()
    return state_folder() / "notify" / f"{hashlib.sha256(selection).hexdigest()[:16]}.json"


async def _try(targets: Sequence["Target"], composer: Composer) -> None:
    message = Message(composer.title("a test"), "Alerts will arrive here.", "info")
    problems = await asyncio.gather(*(target.send(message) for target in targets))
    for target, problem in zip(targets, problems, strict=True):
        click.echo(f"Target {target.name}: {f'not sent: {problem}' if problem else 'sent'}.")
    if any(problems):
        raise click.ClickException(
            "Not every target got the message. `apprise -vv -b test URL` shows the whole"
            " exchange with one, secrets included."
        )
