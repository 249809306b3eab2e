"""Turns what a holder reports (an outcome, a warning, a snapshot, a request) into a change."""

from agents_sdk.wire import STOPPED_REASON, STOPPED_SUMMARY, Json, derived_id
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord, Cause, Holder, Run
from session_watchdog.domain import events, verdicts
from session_watchdog.domain.changes import Change, Opening
from session_watchdog.util.text import count

_FINAL_TYPES = {
    "aborted": "session_aborted",
    "recovered": "session_recovered",
    "ended": "session_ended",
}
_LISTED_MAX = 20


def change_for(holder: Holder, report: Json) -> Change:
    kind = records.required(report, "kind", str)
    if kind == "request":
        return _request_change(holder, report)
    subject = records.token(
        records.required(report, "id" if kind == "warning" else "incident", str), "id"
    )
    if "cause" not in report and kind in _FINAL_TYPES:
        return Change(subject, _final_head(kind, report), is_final=True)

    run = _run_of(holder, report)
    cause = Cause.parse(records.required(report, "cause", dict))
    if kind == "warning" and cause.reason == STOPPED_REASON:
        return stopped(run) or Change(subject)
    if kind == "warning":
        # A budget that has been passed gives a warning only in observe mode.
        would_abort = cause.reason == "budget_exhausted"
        summary = f"{cause.summary} {events.WOULD_ABORT}" if would_abort else cause.summary
        base = events.base(None, run, cause, would_abort)
        return Change(subject, events.head("stall_warning", summary), base)
    base = events.base(None if report.get("standalone") else subject, run, cause)
    if kind == "snapshot":
        if problem := records.optional(report, "error", str):
            return snapshot_failed(subject, base, problem)
        return Change(subject, None, base, wants_export=True)

    opening = Opening(holder.id, run.number, cause.summary)
    if kind == "opened":
        if (verdict := records.optional(report, "verdict", dict)) is not None:
            return verdicts.offline_change(subject, run, cause, verdict)
        return Change(subject, None, base, opening)
    if kind == "failed":
        return Change(subject, _failure_head(report), base, opening)
    if kind in _FINAL_TYPES:
        return Change(subject, _final_head(kind, report), base, opening, is_final=True)
    raise BadRecord(f"its kind, {kind[:40]!r}, is unknown to this release")


def stopped(run: Run) -> Change | None:
    """No incident, since nothing hung. What stands for a blocked loop is no session."""
    if run.session_id is None:
        return None
    base = events.base(None, run, Cause(STOPPED_REASON, STOPPED_SUMMARY))
    head = events.head("session_stopped", STOPPED_SUMMARY)
    return Change(derived_id(run.id, STOPPED_REASON), head, base)


def snapshot_failed(subject: str, base: Json, problem: str) -> Change:
    head = events.head(
        "snapshot_failed", f"There is no snapshot file: {problem}.", snapshotPath=None
    )
    return Change(subject, head, base)


def _run_of(holder: Holder, report: Json) -> Run:
    number = str(records.required(report, "run", int))
    return Run.parse(holder, number, records.required(report, "session", dict))


def _request_change(holder: Holder, report: Json) -> Change:
    """The question may quote a prompt or an argument, so its events have only the key."""
    id = records.token(records.required(report, "id", str), "id")
    key = records.required(report, "key", str)[: records.NAME_MAX]
    outcome = records.optional(report, "outcome", str)
    if outcome is None:
        summary = (
            f"The session needs a person to decide on {key!r}."
            f" Read the question with `session-watchdog requests {id}`."
        )
        head = events.head("input_needed", summary, suggestedAction="APPROVE_OR_DENY")
    elif outcome in ("approved", "denied"):
        by = records.required(report, "by", str)[: records.NAME_MAX]
        summary = f"{by} {outcome} {key!r}."
        head = events.head("input_answered", summary, approved=outcome == "approved", answeredBy=by)
    else:
        summary = f"No answer to {key!r} reached the session in time, so it is not approved."
        head = events.head("input_expired", summary)
    base = events.base(None, _run_of(holder, report)) | {"stagnantStep": key}
    return Change(id, head | {"requestId": id}, base)


def _final_head(kind: str, report: Json) -> Json:
    type = _FINAL_TYPES[kind]
    if kind == "recovered" and (stopped := records.optional(report, "stopped", dict)) is not None:
        return _step_recovered_head(stopped)
    if kind != "aborted":
        return events.head(type, events.FINAL_SUMMARIES[type])
    left, strays = _work(report, "leftRunning"), _workers(report, "strayTasks")
    summary = events.FINAL_SUMMARIES[type]
    if left:
        summary = (
            "The session was aborted. What it had started and was not waiting for may be shared,"
            f" and was left running: {_names(left)}."
        )
    return events.head(type, summary, leftRunning=left, strayTasks=strays)


def _step_recovered_head(stopped: Json) -> Json:
    left, more = _work(stopped, "leftRunning"), records.optional(stopped, "recoveriesLeft", int)
    summary = events.FINAL_SUMMARIES["step_recovered"]
    if more is not None:
        summary += (
            f" It can recover {count(more, 'more time')}." if more else " Its next stall aborts it."
        )
    if left:
        summary += f" What the step was not waiting for was left running: {_names(left)}."
    number = records.optional(stopped, "recoveries", int)
    return events.head(
        "step_recovered", summary, recoveries=number, recoveriesLeft=more, leftRunning=left
    )


def _names(work: list[Json]) -> str:
    named = ", ".join(f"{each['kind']} {each['name']!r}" for each in work[:3])
    return named if len(work) <= 3 else f"{named}, and more"


def _failure_head(report: Json) -> Json:
    exited = records.optional(report, "blockExited", bool) or False
    leaked = _workers(report, "leakedThreads")
    what = "its block has exited, but its work goes on" if exited else "its block has not exited"
    places = "".join(
        f" Thread {each['name']!r} is at {each['stuckAt']}."
        for each in leaked[:3]
        if each["stuckAt"]
    )
    others = _work(report, "notStopped")
    places += f" Not stopped: {_names(others)}." if others else ""
    summary = f"The session was not freed within its grace period: {what}.{places}"
    return events.head(
        "abort_failed", summary, blockExited=exited, leakedThreads=leaked, notStopped=others
    )


def _work(report: Json, name: str) -> list[Json]:
    return [
        {
            "kind": records.required(each, "kind", str),
            **_worker(each),
            "pid": records.optional(each, "pid", int),
        }
        for each in records.each(report, name, dict)[:_LISTED_MAX]
    ]


def _workers(report: Json, name: str) -> list[Json]:
    return [_worker(each) for each in records.each(report, name, dict)[:_LISTED_MAX]]


def _worker(worker: Json) -> Json:
    return {
        "name": records.required(worker, "name", str),
        "stuckAt": records.optional(worker, "stuckAt", str),
        "stack": records.each(worker, "stack", str),
    }
