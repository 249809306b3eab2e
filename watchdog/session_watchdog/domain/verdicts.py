"""Turns a verdict into its incident: the alert, and the command that the policy chooses."""

from datetime import UTC, datetime

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.judge import Verdict
from agents_sdk.wire.judging.policy import Policy
from agents_sdk.wire.judging.records import Cause, Run
from session_watchdog.domain import events
from session_watchdog.domain.changes import Change, Command, Opening

_TIME_MS_MAX = 253_402_300_799_000  # The end of the year 9999.


def change_for(verdict: Verdict, policy: Policy, late_ms: int | None = None) -> Change:
    run, cause = verdict.run, verdict.cause
    first, later = verdict.commands(policy)
    head = _head(run, cause, verdict.cycle, verdict.repeated_output)
    if would_abort := policy.would_abort(run, cause.reason):
        _add_sentence(head, events.WOULD_ABORT)
    return Change(
        verdict.incident_id,
        head,
        events.base(verdict.incident_id, run, cause, would_abort),
        Opening(run.holder.id, run.number, cause.summary),
        command=Command(run.holder.id, first),
        later_command=Command(run.holder.id, later) if later else None,
        late_ms=late_ms,
    )


def offline_change(incident_id: str, run: Run, cause: Cause, verdict: Json) -> Change:
    """For a verdict that the holder gave itself, while no daemon could."""
    at_ms = min(max(records.required(verdict, "at", int), 0), _TIME_MS_MAX)
    cycle = tuple(records.each(verdict, "cycle", str)) or None
    head = _head(run, cause, cycle, records.repeated_output(verdict))
    at = events.timestamp(datetime.fromtimestamp(at_ms / 1000, UTC))
    if would_abort := records.optional(verdict, "wouldAbort", bool) or False:
        _add_sentence(head, events.WOULD_ABORT)
    _add_sentence(head, f"Its own process found this at {at}, while no daemon could.")
    return Change(
        incident_id,
        head | {"judgedOfflineAt": at},
        events.base(incident_id, run, cause, would_abort),
        Opening(run.holder.id, run.number, cause.summary),
    )


def _add_sentence(head: Json, sentence: str) -> None:
    # A cycle's summary has a line for each wait.
    head["summary"] += ("\n" if head.get("cycle") else " ") + sentence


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
