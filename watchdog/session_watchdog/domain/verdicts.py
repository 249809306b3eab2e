"""Turns a verdict into its incident: the alert, and the command that the policy chooses."""

from datetime import UTC, datetime

from agents_sdk.wire import Json
from agents_sdk.wire.judging.judge import Verdict
from session_watchdog.domain import events, records
from session_watchdog.domain.changes import Change, Command, Opening
from session_watchdog.domain.policy import Policy
from session_watchdog.domain.records import Cause, Run

_TIME_MS_MAX = 253_402_300_799_000  # The end of the year 9999.


def change_for(verdict: Verdict, policy: Policy, late_ms: int | None = None) -> Change:
    run, cause = verdict.run, verdict.cause
    first, later = verdict.commands(policy)
    head = _head(run, cause, verdict.cycle, verdict.repeated_output)
    if would_abort := policy.would_abort(run, cause.reason):
        # A cycle's summary has a line for each wait.
        head["summary"] += ("\n" if verdict.cycle else " ") + events.WOULD_ABORT
    return Change(
        verdict.incident_id,
        head,
        events.base(verdict.incident_id, run, cause, would_abort),
        Opening(run.holder.id, run.number, cause.summary),
        command=Command(run.holder.id, first),
        later_command=Command(run.holder.id, later) if later else None,
        late_ms=late_ms,
    )


def offline_head(run: Run, cause: Cause, verdict: Json) -> Json:
    """The alert for a verdict that the holder gave itself, while no daemon could."""
    at_ms = min(max(records.required(verdict, "at", int), 0), _TIME_MS_MAX)
    cycle = tuple(records.each(verdict, "cycle", str)) or None
    head = _head(run, cause, cycle, records.repeated_output(verdict))
    at = events.timestamp(datetime.fromtimestamp(at_ms / 1000, UTC))
    summary = f"{cause.summary} Its own process found this at {at}, while no daemon could."
    return head | {"summary": summary, "judgedOfflineAt": at}


def _head(run: Run, cause: Cause, cycle: tuple[str, ...] | None, output: Json | None) -> Json:
    # Every verdict has this type. A real deadlock is one whose reason is `wait_cycle`.
    head = events.head("deadlock_detected", cause.summary)
    if cycle is not None:
        head["cycle"] = cycle
    if output is not None:
        head["repeatedOutput"] = output
    if cause.reason == "process_silent" or run.session_id is None:
        head["suggestedAction"] = events.INVESTIGATE
    return head
