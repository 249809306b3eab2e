"""What `approve` and `deny` share."""

import getpass
import json
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from session_watchdog.cli import common
from session_watchdog.cli.options import with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.domain.records import BadRecord
from session_watchdog.store.client import Namespace
from session_watchdog.store.questions import answer_question
from session_watchdog.util.terminal import printable

_Result = TypeVar("_Result")


def found(
    settings: Settings, id: str, work: Callable[[Namespace], Awaitable[_Result | None]]
) -> _Result:
    try:
        result = common.with_redis(settings, work)
    except BadRecord as error:
        raise click.ClickException(printable(f"Request {id} cannot be read: {error}.")) from None
    if result is None:
        raise click.ClickException(
            f"There is no request {id!r} in namespace {settings.namespace!r}."
            " `session-watchdog requests` lists the pending ones. Give the whole id."
        )
    return result


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise click.UsageError("This user has no login name. Say who answers with --by.") from None


def answering_command(name: str, help: str, *, approves: bool) -> click.Command:
    @click.command(name, help=help)
    @click.argument("id", metavar="REQUEST")
    @click.option("--reason", metavar="TEXT", default="", help="Why. The agent gets it too.")
    @click.option("--by", metavar="NAME", help="Who answers.  [default: your login name]")
    @common.json_option
    @with_settings
    def command(settings: Settings, id: str, reason: str, by: str | None, as_json: bool) -> None:
        who = _login() if by is None else by
        try:
            is_taken, _, question = found(
                settings,
                id,
                lambda namespace: answer_question(
                    namespace, id, approves=approves, by=who, reason=reason
                ),
            )
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        if as_json:
            click.echo(json.dumps(question.as_json(), indent=2))
        standing = printable(f"Request {id} {question.standing}")
        if not is_taken:
            raise click.ClickException(f"Your answer was not taken. {standing}")
        if not as_json:
            click.echo(standing)
        if not question.is_live:
            common.warn(
                f"Session {question.run.session_id!r} is not running."
                " The answer is kept for its next run."
            )

    return command
