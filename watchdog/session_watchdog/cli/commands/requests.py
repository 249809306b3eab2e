"""`requests`: what agents are waiting for a person to decide."""

import json

import click

from agents_sdk.wire import Json
from session_watchdog.cli import common
from session_watchdog.cli.answering import found
from session_watchdog.cli.filters import Labels, Names, filter_options, matches
from session_watchdog.cli.options import with_settings
from session_watchdog.cli.views.requests import print_request, print_requests
from session_watchdog.config.settings import Settings
from session_watchdog.store.client import Namespace
from session_watchdog.store.questions import question_pages, read_question


@click.command()
@click.argument("id", metavar="[REQUEST]", required=False)
@click.option("--all", "with_settled", is_flag=True, help="List answered and expired ones too.")
@filter_options
@common.json_option
@with_settings
def requests(
    settings: Settings,
    id: str | None,
    with_settled: bool,
    sessions: Names,
    services: Names,
    labels: Labels,
    as_json: bool,
) -> None:
    """List the requests that wait for a person, oldest first, or read one in full."""
    if id is not None:
        question = found(settings, id, lambda namespace: read_question(namespace, id))
        if as_json:
            click.echo(json.dumps(question.as_json(), indent=2))
        else:
            print_request(question)
        return

    async def read(namespace: Namespace) -> list[Json]:
        # By id, since one that is answered meanwhile is met twice.
        listed: dict[str, Json] = {}
        skipped = []
        for settled in (False, True) if with_settled else (False,):
            async for page in question_pages(namespace, settled=settled):
                skipped += page.skipped
                listed |= {each.id: each.as_json() for each in page.items}
        common.warn_skipped(skipped)
        wanted = {"state": () if with_settled else ("pending",), "sessionId": sessions}
        return [
            each for each in listed.values() if matches(each, labels, service=services, **wanted)
        ]

    items = common.with_redis(settings, read)
    if as_json:
        common.echo_array(items)
    elif items:
        print_requests(items)
    else:
        kind = "requests" if with_settled else "pending requests"
        which = " that match" if labels or sessions or services else ""
        click.echo(f"No {kind}{which} in namespace {settings.namespace!r}.")
