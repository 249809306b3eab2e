"""The flags that every command shares."""

import functools
from collections.abc import Callable
from typing import Any

import click

from session_watchdog.config.keys import SETTINGS, flag_of
from session_watchdog.config.settings import Settings, Sources
from session_watchdog.config.values import SettingsError
from session_watchdog.util.durations import seconds_in
from session_watchdog.util.text import printable

_Command = Callable[..., None]


class _Duration(click.ParamType):  # type: ignore[type-arg]  # Not generic in click 8.1.
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return seconds_in(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()
"""Seconds as a float above zero, from `90`, `90s` or `5m`. `inf` is no limit."""


class BadSettings(click.ClickException):
    """Exits with 2, like a usage error, which tells a service manager not to restart."""

    exit_code = 2


def load(sources: Sources) -> Settings:
    try:
        return sources.load()
    except SettingsError as error:
        raise BadSettings(str(error)) from None


def setting_flag(key: str) -> Callable[[_Command], _Command]:
    # The variables are not left to click, which would split a namespace at its spaces.
    setting = SETTINGS[key]
    return click.option(
        flag_of(key),
        metavar=setting.metavar,
        multiple=key == "namespace",
        help=f"{setting.meaning}  [env: {setting.variable}; default: {setting.default}]",
    )


def with_sources(command: _Command) -> _Command:
    """Adds the shared flags, and passes the command `sources` in their place."""

    @setting_flag("redis")
    @setting_flag("mqtt")
    @setting_flag("namespace")
    @setting_flag("snapshot_dir")
    @setting_flag("config")
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        flags = {key: arguments.pop(key) for key in SETTINGS if key in arguments}
        command(sources=Sources(flags | {"namespace": flags["namespace"] or None}), **arguments)

    return wrapper


def with_settings(command: _Command) -> _Command:
    """Adds the shared flags, and passes the command `settings` in their place."""

    @with_sources
    @functools.wraps(command)
    def wrapper(sources: Sources, **arguments: Any) -> None:
        settings = load(sources)
        if len(settings.namespaces) > 1:
            if sources.flags["namespace"]:
                raise BadSettings("--namespace: This command works in one. Give it once.")
            click.echo(
                f"Using the namespace '{printable(settings.namespace)}', the first in the settings"
                " file. Pass --namespace for another.",
                err=True,
            )
        command(settings=settings, **arguments)

    return wrapper
