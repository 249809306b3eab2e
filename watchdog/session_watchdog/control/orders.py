"""An operator's abort or snapshot: `prepare` finds the runs, and `execute` gets the results."""

import asyncio
import os
from collections.abc import Collection

from agents_sdk.wire import Json, derived_id
from agents_sdk.wire.judging.records import BadRecord, Holder, Run
from session_watchdog.control.outcomes import Outcome, carry_out
from session_watchdog.control.problems import NotFound, OutcomeUnknown, Warn, ignore, warn_skipped
from session_watchdog.store.client import REDIS_ERRORS, Namespace
from session_watchdog.store.incidents import Incident, read_incidents
from session_watchdog.store.orders import Action, Order
from session_watchdog.store.sessions import session_pages
from session_watchdog.store.snapshots import has_snapshot, read_snapshot

_DEEDS = {"abort": "aborted it", "snapshot": "asked for a snapshot"}


async def prepare(
    namespace: Namespace,
    action: Action,
    session: str | None,
    run_ids: Collection[str],
    by: str,
    warn: Warn = ignore,
    key: str | None = None,
) -> list[Order]:
    """An order for each live run that matches, and for each named run that was aborted before.

    With no session or no ids, any matches. Snapshot orders with the same `key` share a snapshot.
    """
    runs: dict[str, Run] = {}
    skipped = []
    async for page in session_pages(namespace, session_id=session):
        skipped += page.skipped
        runs |= {
            each.run.id: each.run for each in page.items if not run_ids or each.run.id in run_ids
        }
        if run_ids and len(runs) == len(run_ids):
            break
    if action == "abort":
        found = await _abort_incidents(namespace, {*runs, *run_ids})
        for id, (_, incident) in found.items():
            if id not in runs and incident and session in (None, incident.base["sessionId"]):
                runs[id] = _run_of(id, incident)
        subjects = {id: (subject, bool(incident)) for id, (subject, incident) in found.items()}
    else:
        subjects = {}
        for id in runs:
            subject = derived_id(id, action, key or _random())
            subjects[id] = subject, bool(key) and await has_snapshot(namespace, subject)
    warn_skipped(skipped, warn)
    if not runs:
        raise NotFound(_none_live(namespace, session, run_ids), "`session-watchdog ps` lists them.")
    if missing := set(run_ids) - runs.keys():
        warn(_none_live(namespace, session, missing))
    summary = f"An operator ({by}) {_DEEDS[action]}."
    return [
        Order(run, action, summary, *subjects[id], attempt=_random(), by=by)
        for id, run in runs.items()
    ]


async def execute(
    namespace: Namespace,
    wanted: list[Order],
    timeout: float,
    stop: asyncio.Event,
    warn: Warn = ignore,
) -> list[Json]:
    """Sends what `prepare` returned, and gives each order's result. `stop` ends the wait early."""
    action = wanted[0].action
    try:
        outcomes = await carry_out(namespace, wanted, timeout, stop)
    except REDIS_ERRORS as error:
        raise OutcomeUnknown(action, error) from None
    if action == "abort":
        return [_abort_result(each) for each in outcomes]
    return [await _snapshot_result(namespace, each, warn) for each in outcomes]


def succeeded(result: Json) -> bool:
    return result["result"] in ("aborted", "taken")


async def _abort_incidents(
    namespace: Namespace, run_ids: set[str]
) -> dict[str, tuple[str, Incident | None]]:
    """For each run, the id that all its operators' aborts share, and that incident if it exists.

    The id changes only after an incident has ended without an abort.
    """
    found: dict[str, tuple[str, Incident | None]] = {}
    number = 0
    while subjects := {derived_id(id, "operator", number): id for id in run_ids - found.keys()}:
        incidents = {each.id: each for each in await read_incidents(namespace, list(subjects))}
        for subject, id in subjects.items():
            incident = incidents.get(subject)
            if incident is None or incident.outcome in (None, "session_aborted"):
                found[id] = subject, incident
        number += 1
    return found


def _run_of(id: str, incident: Incident) -> Run:
    holder_id, _, number = id.partition("-")
    facts = incident.base
    holder = Holder(holder_id, facts["service"], facts["host"], facts["pid"])
    return Run(holder, number, facts["sessionId"])


def _random() -> str:
    return os.urandom(8).hex()


def _none_live(namespace: Namespace, session: str | None, run_ids: Collection[str]) -> str:
    runs = [f"run {' or '.join(map(repr, sorted(run_ids)))}"] if run_ids else []
    what = " of ".join(runs if session is None else [*runs, f"session {session!r}"])
    return f"There is no live {what} in namespace {namespace.name!r}."


def _abort_result(outcome: Outcome) -> Json:
    order = outcome.order
    return {
        "sessionId": order.run.session_id,
        "runId": order.run.id,
        "result": outcome.result,
        "incidentId": order.subject if outcome.has_acted else None,
        "stuckAt": outcome.event.get("stuckAt"),
        "mayFollow": outcome.may_follow or outcome.result == "abort_failed",
        "summary": _abort_summary(outcome),
    }


def _abort_summary(outcome: Outcome) -> str:
    name, event = _name_of(outcome.order.run), outcome.event
    incident = f" Incident {outcome.order.subject}." if outcome.has_acted else ""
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


async def _snapshot_result(namespace: Namespace, outcome: Outcome, warn: Warn) -> Json:
    order, event = outcome.order, outcome.event
    result, path = outcome.result, event.get("snapshotPath")
    why = event.get("summary") if result == "snapshot_failed" else _why_not(outcome)
    try:
        taken = await read_snapshot(namespace, order.subject)
    except BadRecord as error:
        taken, result, why = None, "snapshot_failed", f"What its agent sent is unusable: {error}."
    name = _name_of(order.run)
    if taken is not None and result == "snapshot_failed":
        warn(str(why))  # Only its file is missing.
    if taken is not None:
        result = "taken"
    return {
        "sessionId": order.run.session_id,
        "runId": order.run.id,
        "result": result,
        "snapshotId": order.subject if result == "taken" else None,
        "snapshotPath": path,
        "summary": f"Took a snapshot of {name}."
        if result == "taken"
        else f"No snapshot of {name} was taken. {why}",
        "snapshot": taken,
    }


def _name_of(run: Run) -> str:
    return f"{run.session_id!r} (run {run.id})"


def _why_not(outcome: Outcome) -> str:
    """Explains a result that an abort and a snapshot can both have."""
    holder, action = outcome.order.run.holder, outcome.order.action
    process = f"process {holder.pid} on {holder.host}"
    if outcome.result == "ended":
        return "It ended by itself first."
    if outcome.has_acted:
        fate = f"The {action} is under way, and cannot be taken back."
    elif outcome.may_follow:
        fate = f"The request may have reached it: if it runs again, the {action} may still happen."
    else:
        fate = "No request is left waiting for it."
    if outcome.result == "silent":
        return f"Its {process} is silent: dead, frozen, or cut off from Redis. {fate}"
    return f"Its {process} gave no outcome before the wait was over. {fate}"
