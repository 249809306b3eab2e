"""What the operator's commands share: a connection, warnings, and JSON output."""

import asyncio
import io
import json
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import click

from agents_sdk.wire import Json, checked_name
from session_watchdog.config.settings import Settings
from session_watchdog.store.client import (
    REDIS_ERRORS,
    Namespace,
    close_client,
    explain,
    make_client,
)
from session_watchdog.store.pages import Skipped
from session_watchdog.util.terminal import printable

_SKIPPED_LISTED_MAX = 5

_Result = TypeVar("_Result")

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with nothing cut. What is unknown is null."
)


class RedisFailed(click.ClickException):
    pass


def with_redis(settings: Settings, work: Callable[[Namespace], Awaitable[_Result]]) -> _Result:
    async def connected() -> _Result:
        client = make_client(settings.redis)
        try:
            return await work(Namespace(client, settings.namespace))
        finally:
            await close_client(client)

    # A name in a script that the terminal's encoding lacks must not end the command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return asyncio.run(connected())
    except REDIS_ERRORS as error:
        raise RedisFailed(explain(settings.redis, error)) from None


def check_name(what: str, value: str | None) -> None:
    if value is not None:
        try:
            checked_name(what, value)
        except ValueError as error:
            raise click.ClickException(str(error)) from None


def warn(message: str) -> None:
    click.secho(printable(message), fg="yellow", err=True)


def warn_unwatched(settings: Settings, consequence: str) -> None:
    warn(
        f"No daemon is watching namespace {settings.namespace!r}, so {consequence}."
        " Start one with `session-watchdog serve`."
    )


def warn_skipped(skipped: Sequence[Skipped]) -> None:
    for each in skipped[:_SKIPPED_LISTED_MAX]:
        warn(f"Skipped the record of {each.what}: {each.why}.")
    if len(skipped) > _SKIPPED_LISTED_MAX:
        warn(f"Skipped {len(skipped) - _SKIPPED_LISTED_MAX} more records that cannot be read.")


def echo_array(items: Sequence[Json]) -> None:
    """One item a line, in ASCII, so that no text in it can act on a terminal."""
    click.echo("[\n" + ",\n".join(map(json.dumps, items)) + "\n]" if items else "[]")
