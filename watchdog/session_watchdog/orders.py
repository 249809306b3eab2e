"""An operator's aborts and snapshots: which runs they go to, and their outcomes in words."""

from collections.abc import Callable

from agents_sdk.wire import Json
from session_watchdog.records import BadRecord, Run
from session_watchdog.store.client import Namespace
from session_watchdog.store.outcomes import Outcome
from session_watchdog.store.pages import Skipped
from session_watchdog.store.requests import Action, Request
from session_watchdog.store.sessions import session_pages
from session_watchdog.store.snapshots import read_snapshot

_SUMMARIES = {"abort": "An operator aborted it.", "snapshot": "An operator asked for a snapshot."}


async def requests_for(
    namespace: Namespace, action: Action, session: str | None, run_id: str | None
) -> tuple[list[Request], list[Skipped]]:
    """One for each live run that matches. None matches any."""
    runs, skipped = [], []
    async for page in session_pages(namespace, session_id=session):
        skipped += page.skipped
        runs += [each.run for each in page.items if run_id in (None, each.run.id)]
        if runs and run_id is not None:
            break
    return [Request(run, action, _SUMMARIES[action]) for run in runs], skipped


def none_live(namespace: Namespace, session: str | None, run_id: str | None) -> str:
    named = (f"run {run_id!r}", run_id), (f"session {session!r}", session)
    what = " of ".join(words for words, given in named if given is not None)
    return f"There is no live {what} in namespace {namespace.name!r}."


def abort_result(outcome: Outcome) -> Json:
    request = outcome.request
    return {
        "sessionId": request.run.session_id,
        "runId": request.run.id,
        "result": outcome.result,
        "incidentId": request.subject if outcome.was_heard else None,
        "stuckAt": outcome.event.get("stuckAt"),
        "mayFollow": outcome.may_follow or outcome.result == "abort_failed",
        "summary": _abort_summary(outcome),
    }


def _abort_summary(outcome: Outcome) -> str:
    name, event = _name_of(outcome.request.run), outcome.event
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
        why = _why_not(outcome)
    verdict = "is not aborted yet" if outcome.may_follow else "was not aborted"
    return f"{name} {verdict}. {why}{incident}"


async def snapshot_result(
    namespace: Namespace, outcome: Outcome, warn: Callable[[str], object]
) -> Json:
    request, event = outcome.request, outcome.event
    result, path = outcome.result, event.get("snapshotPath")
    why = event.get("summary") if result == "snapshot_failed" else _why_not(outcome)
    try:
        taken = await read_snapshot(namespace, request.subject)
    except BadRecord as error:
        taken, result, why = None, "snapshot_failed", f"What its agent sent is unusable: {error}."
    name = _name_of(request.run)
    if taken is not None and result == "snapshot_failed":
        warn(str(why))  # Only its file is missing.
    if taken is not None:
        result = "taken"
    return {
        "sessionId": request.run.session_id,
        "runId": request.run.id,
        "result": result,
        "snapshotId": request.subject if result == "taken" else None,
        "snapshotPath": path,
        "summary": f"Took a snapshot of {name}."
        if result == "taken"
        else f"No snapshot of {name} was taken. {why}",
        "snapshot": taken,
    }


def _name_of(run: Run) -> str:
    return f"{run.session_id!r} (run {run.id})"


def _why_not(outcome: Outcome) -> str:
    """The words for what can go wrong with either request."""
    holder, action = outcome.request.run.holder, outcome.request.action
    process = f"process {holder.pid} on {holder.host}"
    if outcome.result == "ended":
        return "It ended by itself first."
    if outcome.was_heard:
        fate = f"The {action} is under way, and cannot be taken back."
    elif outcome.may_follow:
        fate = f"The request may have reached it: if it runs again, the {action} may still happen."
    else:
        fate = "No request is left waiting for it."
    if outcome.result == "silent":
        return f"Its {process} is silent: dead, frozen, or cut off from Redis. {fate}"
    return f"Its {process} gave no outcome before the wait was over. {fate}"
