"""`requests`, `approve` and `deny`: what agents are waiting for a person to decide."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

import click

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.cli import common
from session_watchdog.cli.filters import with_filter
from session_watchdog.cli.options import with_settings
from session_watchdog.config.settings import Settings
from session_watchdog.control.filters import Filter
from session_watchdog.control.lists import list_requests
from session_watchdog.control.requests import answer_request, read_request
from session_watchdog.store.client import Namespace
from session_watchdog.util.text import printable

_Result = TypeVar("_Result")


@click.command()
@click.argument("id", metavar="[REQUEST]", required=False)
@click.option("--all", "with_settled", is_flag=True, help="List answered and expired ones too.")
@with_filter
@common.json_option
@with_settings
def requests(
    settings: Settings, wanted: Filter, id: str | None, with_settled: bool, as_json: bool
) -> None:
    """List the requests that wait for a person, oldest first, or read one in full."""
    from session_watchdog.cli.views.requests import print_request, print_requests

    if id is not None:
        question = _with_request(
            settings, id, lambda namespace: read_request(namespace, id, quote_id=True)
        )
        if as_json:
            click.echo(json.dumps(question.as_json(), indent=2))
        else:
            print_request(question)
        return
    chosen = replace(wanted, states=[] if with_settled else ["pending"])
    items = common.with_redis(
        settings, lambda namespace: list_requests(namespace, chosen, common.warn)
    )
    if as_json:
        common.echo_array(items)
    elif items:
        print_requests(items)
    else:
        common.echo_none("requests" if with_settled else "pending requests", bool(wanted), settings)


def _with_request(
    settings: Settings, id: str, work: Callable[[Namespace], Awaitable[_Result]]
) -> _Result:
    try:
        return common.with_redis(settings, work)
    except BadRecord as error:
        raise click.ClickException(printable(f"Request {id} cannot be read: {error}.")) from None


def _answering_command(name: str, help: str, *, approves: bool) -> click.Command:
    @click.command(name, help=help)
    @click.argument("id", metavar="REQUEST")
    @click.option("--reason", metavar="TEXT", default="", help="Why. The agent gets it too.")
    @click.option("--by", metavar="NAME", help="Who answers.  [default: your login name]")
    @common.json_option
    @with_settings
    def command(settings: Settings, id: str, reason: str, by: str | None, as_json: bool) -> None:
        who = common.login_name() if by is None else by
        try:
            is_taken, _, question = _with_request(
                settings,
                id,
                lambda namespace: answer_request(
                    namespace, id, approves=approves, by=who, reason=reason, quote_id=True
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


approve = _answering_command(
    "approve",
    "Approve an agent's request, given by its whole id.\n\nA second or late answer changes nothing"
    " and exits with 1, unless it is the same answer by the same person.",
    approves=True,
)
deny = _answering_command(
    "deny", "Deny an agent's request. It works as `approve` does.", approves=False
)
