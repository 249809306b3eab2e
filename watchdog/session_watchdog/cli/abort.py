"""`abort`: an operator stops a session."""

import sys

import click

from agents_sdk.wire import Json
from session_watchdog.cli import asking, common
from session_watchdog.cli.options import with_settings
from session_watchdog.settings import Settings
from session_watchdog.store.client import Namespace
from session_watchdog.store.outcomes import Outcome
from session_watchdog.store.presence import is_watched
from session_watchdog.terminal import printable


@click.command()
@asking.target_options
@with_settings
def abort(
    settings: Settings, session: str | None, run_id: str | None, timeout: float, as_json: bool
) -> None:
    """Abort every live run of a session, and wait until its work has stopped.

    Put -- before a SESSION that starts with a dash.
    """
    asking.check_target(session, run_id)

    async def work(namespace: Namespace) -> tuple[list[Outcome], bool]:
        outcomes = await asking.ask(namespace, "abort", session, run_id, timeout)
        return outcomes, await is_watched(namespace)

    outcomes, watched = common.with_redis(settings, work)
    if as_json:
        common.echo_array([_as_json(each) for each in outcomes])
    else:
        for each in outcomes:
            click.echo(printable(_words(each)), err=each.result != "aborted")
    asking.warn_if_unwatched(settings, watched)
    sys.exit(0 if all(each.result == "aborted" for each in outcomes) else 1)


def _as_json(outcome: Outcome) -> Json:
    request = outcome.request
    return {
        "sessionId": request.run.session_id,
        "runId": request.run.id,
        "result": outcome.result,
        "incidentId": request.subject if outcome.was_heard else None,
        "stuckAt": outcome.event.get("stuckAt"),
        "mayFollow": outcome.may_follow or outcome.result == "abort_failed",
        "summary": _words(outcome),
    }


def _words(outcome: Outcome) -> str:
    name, event = asking.name_of(outcome.request.run), outcome.event
    incident = f" Incident {outcome.request.subject}." if outcome.was_heard else ""
    if outcome.result == "aborted":
        place = f" at {event['stuckAt']}" if event.get("stuckAt") else ""
        return f"Aborted {name}{place}.{incident}"
    if outcome.result == "abort_failed":
        return (
            f"The abort of {name} failed. {event.get('summary')} It still takes effect if the"
            f" blocked call returns; otherwise restart the process.{incident}"
        )
    if outcome.result == "observe_only":
        why = "It was opened with observe=True, so it is only observed and nothing may abort it."
    elif outcome.result == "refused":
        why = "Its agent declined, as it does when a run has too many open incidents."
    else:
        why = asking.why_not(outcome)
    verdict = "is not aborted yet" if outcome.may_follow else "was not aborted"
    return f"{name} {verdict}. {why}{incident}"
