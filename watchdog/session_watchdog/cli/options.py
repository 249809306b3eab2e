"""The flags that every command shares."""

import functools
from collections.abc import Callable
from typing import Any

import click

from agents_sdk import wire
from session_watchdog.durations import seconds_in
from session_watchdog.mqtt.address import DEFAULT_MQTT_URL
from session_watchdog.settings import VARIABLES, Settings, SettingsError, Sources
from session_watchdog.terminal import printable

_Command = Callable[..., None]
_TAKE_SEVERAL = ("doctor",)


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
    """Has the status of a usage error, which tells a service manager not to try again."""

    exit_code = 2


def load(sources: Sources) -> Settings:
    try:
        return sources.load()
    except SettingsError as error:
        raise BadSettings(str(error)) from None


def _flag(key: str, metavar: str, what: str, default: str) -> Callable[[_Command], _Command]:
    # The variables are not left to click, which would split a namespace at its spaces.
    return click.option(
        f"--{key.replace('_', '-')}",
        metavar=metavar,
        multiple=key == "namespace",
        help=f"{what}  [env: {VARIABLES[key]}; default: {default}]",
    )


http_flag = _flag(
    "http",
    "HOST:PORT",
    "Serve the dashboard, /metrics and /healthz here. A port alone means loopback.",
    "off, unless --embedded",
)


def with_sources(namespace_help: str) -> Callable[[_Command], _Command]:
    """Adds the shared flags, and passes the command `sources` in their place."""

    def decorate(command: _Command) -> _Command:
        @_flag("redis", "URL", "The Redis that the agents use.", wire.DEFAULT_REDIS_URL)
        @_flag("mqtt", "URL", "The broker that carries the alerts.", DEFAULT_MQTT_URL)
        @_flag("namespace", "NAME", namespace_help, wire.DEFAULT_NAMESPACE)
        @_flag("snapshot_dir", "FOLDER", "Where snapshots are kept.", "in your state folder")
        @_flag("config", "FILE", "A TOML settings file. Flags and variables beat it.", "none")
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            flags = {key: arguments.pop(key) for key in VARIABLES if key in arguments}
            command(sources=Sources(flags | {"namespace": flags["namespace"] or None}), **arguments)

        return wrapper

    return decorate


def with_settings(command: _Command) -> _Command:
    """Adds the shared flags, and passes the command `settings` in their place."""

    @with_sources("The namespace to work in.")
    @functools.wraps(command)
    def wrapper(sources: Sources, **arguments: Any) -> None:
        settings = load(sources)
        if len(settings.namespaces) > 1 and command.__name__ not in _TAKE_SEVERAL:
            if sources.flags["namespace"]:
                raise BadSettings("--namespace: This command works in one. Give it once.")
            click.echo(
                f"Using the namespace '{printable(settings.namespace)}', the first in the settings"
                " file. Pass --namespace for another.",
                err=True,
            )
        command(settings=settings, **arguments)

    return wrapper
