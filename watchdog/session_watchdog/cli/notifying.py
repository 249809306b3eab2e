"""What `notify` and `serve --notify` share: their flags, and the plan made from them."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from session_watchdog.cli.options import BadSettings
from session_watchdog.config import values
from session_watchdog.config.notify import Notify, dashboard_root, pause
from session_watchdog.config.settings import Settings
from session_watchdog.config.values import SettingsError
from session_watchdog.control.filters import Filter
from session_watchdog.domain.events import WARNING_TYPES
from session_watchdog.notify.urls import DASHBOARD_VARIABLE, URLS_VARIABLE, BadUrls, target_urls
from session_watchdog.util.text import printable

if TYPE_CHECKING:
    from session_watchdog.notify.forwarder import Plan
    from session_watchdog.subscriber.event import Event

_CHECKS: dict[str, Callable[[Any], Any]] = {
    "dashboard": dashboard_root,
    "group_wait": pause,
    "group_interval": pause,
    "warnings": bool,
}


@dataclass(frozen=True)
class NotifyFlags:
    urls_files: tuple[str, ...]
    given: dict[str, Any]
    """The flags that override `[notify]`, by their keys there."""
    urls: tuple[str, ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return bool(self.urls_files or self.given)

    def over(self, from_file: Notify) -> Notify:
        """Raises `SettingsError` or `BadUrls`."""
        found = {
            key: values.checked(f"--{key.replace('_', '-')}", _CHECKS[key], value)
            for key, value in self.given.items()
        }
        if "dashboard" not in found and (url := os.environ.get(DASHBOARD_VARIABLE)):
            found["dashboard"] = values.checked(DASHBOARD_VARIABLE, dashboard_root, url)
        otherwise = os.environ.get(URLS_VARIABLE, "").strip() or "\n".join(from_file.urls)
        urls = target_urls(self.urls, self.urls_files, otherwise)
        return replace(from_file, urls=tuple(urls), **found)


def with_notify_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags, and passes the command `notify_flags` in their place."""

    @click.option(
        "--urls-file",
        "urls_files",
        metavar="FILE",
        multiple=True,
        help="A file with one URL to notify on each line.",
    )
    @click.option(
        "--dashboard",
        metavar="URL",
        help=f"The dashboard's address, for links in messages.  [env: {DASHBOARD_VARIABLE}]",
    )
    @click.option(
        "--group-wait",
        metavar="DURATION",
        help="How long a message waits for the rest of a burst."
        f"  [default: {Notify.group_wait:g}s]",
    )
    @click.option(
        "--group-interval",
        metavar="DURATION",
        help="The least time between two messages to one target."
        f"  [default: {Notify.group_interval:g}s]",
    )
    @click.option("--warnings", is_flag=True, help="Notify of warnings and stopped sessions too.")
    @functools.wraps(command)
    def wrapper(urls_files: tuple[str, ...], **arguments: Any) -> None:
        given = {key: value for key in _CHECKS if (value := arguments.pop(key))}
        command(notify_flags=NotifyFlags(urls_files, given), **arguments)

    return wrapper


def make_plans(settings: Settings, flags: NotifyFlags, wanted: Filter) -> dict[str, "Plan"]:
    """One for each namespace. Call it once the log is set up, which it keeps Apprise out of."""
    if find_spec("apprise") is None:
        raise BadSettings(
            "Notifications are sent through Apprise, which is not installed. Install Session"
            " Watchdog with its `notify` extra: in a checkout, `pip install '.[notify]'`."
        )
    # Imported late, since `--help` must work without Apprise.
    from session_watchdog.notify.delivery import Pace
    from session_watchdog.notify.forwarder import Plan
    from session_watchdog.notify.message import Composer
    from session_watchdog.notify.target import BadTarget, Target, silence_libraries

    def is_wanted(event: "Event") -> bool:
        facts = {"service": event.service, "sessionId": event.session_id, "labels": event.labels}
        is_kept = chosen.warnings or event.type not in WARNING_TYPES
        return is_kept and bool(wanted.select([facts]))

    silence_libraries()
    try:
        chosen = flags.over(settings.notify)
        pace = Pace(chosen.group_wait, chosen.group_interval)
        return {
            name: Plan(
                [Target(number, url) for number, url in enumerate(chosen.urls, start=1)],
                Composer(name, chosen.dashboard),
                pace,
                is_wanted,
            )
            for name in settings.namespaces
        }
    except (SettingsError, BadUrls, BadTarget) as error:
        raise BadSettings(printable(error)) from None
