"""The flags that every command shares."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from agents_sdk import wire
from agents_sdk.wire.address import RedisAddress
from session_watchdog.durations import seconds_in
from session_watchdog.mqtt.address import DEFAULT_MQTT_URL, BrokerAddress
from session_watchdog.settings import Settings


class _Duration(click.ParamType):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return seconds_in(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()
"""Seconds as a float above zero, from `90`, `90s` or `5m`. `inf` is no limit."""


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared flags, and passes the command `settings` in their place."""

    @click.option("--redis", envvar=wire.REDIS_URL_VARIABLE, default=wire.DEFAULT_REDIS_URL)
    @click.option("--mqtt", envvar="SESSION_WATCHDOG_MQTT_URL", default=DEFAULT_MQTT_URL)
    @click.option("--namespace", envvar=wire.NAMESPACE_VARIABLE, default=["default"], multiple=True)
    @click.option("--snapshot-dir", envvar="SESSION_WATCHDOG_SNAPSHOT_DIR", default="snapshots")
    @functools.wraps(command)
    def wrapper(
        redis: str, mqtt: str, namespace: tuple[str, ...], snapshot_dir: str, **rest: Any
    ) -> None:
        addresses = RedisAddress.parse(redis), BrokerAddress.parse(mqtt)
        command(settings=Settings(*addresses, namespace, Path(snapshot_dir)), **rest)

    return wrapper
