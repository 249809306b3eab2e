"""What the operator's commands share: a connection, warnings, and JSON output."""

import asyncio
import getpass
import io
import json
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import click

from agents_sdk.wire import Json, checked_name
from session_watchdog.config.settings import Settings
from session_watchdog.control.problems import NotFound, OutcomeUnknown
from session_watchdog.store.client import (
    REDIS_ERRORS,
    Namespace,
    close_client,
    explain,
    make_client,
)
from session_watchdog.store.presence import is_watched
from session_watchdog.util.text import printable

_Result = TypeVar("_Result")
_Command = TypeVar("_Command", bound=Callable[..., Any])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with nothing cut. What is unknown is null."
)


def by_option(help: str) -> Callable[[_Command], _Command]:
    """Adds `--by`, and passes the command the name that its action is recorded under."""

    def named(ctx: click.Context, param: click.Parameter, given: str | None) -> str:
        try:
            return checked_name("name", _login_or_uid() if given is None else given)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    help = f"{help}  [default: your login name]"
    return click.option("--by", metavar="NAME", callback=named, help=help)


def _login_or_uid() -> str:
    try:
        return login_name()
    except click.UsageError:  # As in a container, which must still be able to abort.
        return f"user {os.getuid()}"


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
        raise click.ClickException(explain(settings.redis, error)) from None
    except OutcomeUnknown as error:
        warn(str(error))
        raise click.ClickException(explain(settings.redis, error.cause)) from None
    except NotFound as error:
        raise click.ClickException(printable(f"{error} {error.hint}")) from None


def with_daemon_check(
    settings: Settings, work: Callable[[Namespace], Awaitable[_Result]], without_daemon: str
) -> tuple[_Result, str | None]:
    """As `with_redis`, plus a warning to print after the result if no daemon is watching."""
    warning = (
        f"No daemon is watching namespace {settings.namespace!r}, so {without_daemon}."
        " Start one with `session-watchdog serve`."
    )

    async def checked(namespace: Namespace) -> tuple[_Result, str | None]:
        return await work(namespace), None if await is_watched(namespace) else warning

    return with_redis(settings, checked)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise click.UsageError("This user has no login name. Say who you are with --by.") from None


def check_name(what: str, value: str | None) -> None:
    if value is not None:
        try:
            checked_name(what, value)
        except ValueError as error:
            raise click.ClickException(str(error)) from None


def warn(message: str | None) -> None:
    if message:
        click.secho(printable(message), fg="yellow", err=True)


def echo_none(what: str, is_filtered: bool, settings: Settings) -> None:
    which = " that match" if is_filtered else ""
    click.echo(f"No {what}{which} in namespace {settings.namespace!r}.")


def echo_array(items: Sequence[Json]) -> None:
    """One item a line, in ASCII, so that no text in it can act on a terminal."""
    click.echo("[\n" + ",\n".join(map(json.dumps, items)) + "\n]" if items else "[]")
