"""`checkpoints`: the stages that `once` has stored. It needs neither Redis nor a daemon."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import click

from agents_sdk import wire
from agents_sdk.workflow import Checkpoint, CheckpointError, Checkpoints
from session_watchdog.cli import common
from session_watchdog.cli.filters import Names, any_of, either
from session_watchdog.cli.options import DURATION, BadSettings, with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.domain.events import timestamp
from session_watchdog.util.text import count, printable


@click.group()
def checkpoints() -> None:
    """List, forget and prune the stages that agents have stored."""


def _with_store(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the command `stores`, one for each service, and `where`, which describes them."""

    @click.option(
        "--checkpoints",
        "url",
        metavar="URL",
        help="The agents' store."
        f"  [env: {wire.CHECKPOINTS_URL_VARIABLE}; default: SQLite, in the state folder]",
    )
    @any_of("service", "NAME", "Only this service.")
    @with_settings
    @functools.wraps(command)
    def wrapper(settings: Settings, url: str | None, services: Names, **rest: Any) -> None:
        try:
            stores = [
                Checkpoints(url, namespace=settings.namespace, service=each)
                for each in services or (None,)
            ]
        except ValueError as error:
            raise BadSettings(printable(error)) from None
        whose = f"service {either(services)} in " if services else ""
        where = printable(f"{whose}namespace {settings.namespace!r} at {stores[0].location}")
        try:
            with ExitStack() as stack:
                command(stores=[stack.enter_context(each) for each in stores], where=where, **rest)
        except (CheckpointError, ValueError) as error:
            raise click.ClickException(printable(error)) from None

    return wrapper


@checkpoints.command("list")
@click.argument("session", required=False)
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    default=Checkpoints.LISTED_DEFAULT,
    show_default=True,
    help="Only the latest N.",
)
@common.json_option
@_with_store
def list_(
    stores: list[Checkpoints], where: str, session: str | None, limit: int, as_json: bool
) -> None:
    """List the stages of SESSION, or of every session, oldest first."""
    found = [stage for each in stores for stage in each.list(session, limit=limit + 1)]
    found.sort(key=lambda stage: stage.updated_at)
    if as_json:
        common.echo_array([_as_json(each) for each in found[-limit:]])
    elif found:
        from session_watchdog.cli.views.tables import print_checkpoints

        print_checkpoints(found[-limit:])
    else:
        whose = "" if session is None else f" of session {session!r}"
        click.echo(f"No checkpoints{printable(whose)} for {where}.")
    if len(found) > limit:
        common.warn(f"These are only the latest {limit}. Name a session, or raise --limit.")


@checkpoints.command()
@click.argument("session")
@click.argument("key", required=False)
@_with_store
def forget(stores: list[Checkpoints], where: str, session: str, key: str | None) -> None:
    """Remove the stages of SESSION, or only KEY, so that the next run does them again."""
    if not (number := sum(each.forget(session, key) for each in stores)):
        which = "checkpoints" if key is None else f"stage {key!r}"
        raise click.ClickException(printable(f"Session {session!r} has no {which} for {where}."))
    click.echo(printable(f"Forgot {count(number, 'stage')} of session {session!r}."))


@checkpoints.command()
@click.option("--older-than", type=DURATION, required=True, help="How long unused, such as 30d.")
@_with_store
def prune(stores: list[Checkpoints], where: str, older_than: float) -> None:
    """Forget every session that no run has used for a time."""
    number = sum(each.prune(older_than) for each in stores)
    click.echo(f"Pruned {count(number, 'session')} for {where}.")


def _as_json(stage: Checkpoint) -> wire.Json:
    return {
        "service": stage.service,
        "sessionId": stage.session_id,
        "key": stage.key,
        "done": stage.done,
        "attempts": stage.attempts,
        "idempotencyKey": stage.idempotency_key,
        "updatedAt": timestamp(stage.updated_at),
    }
