"""Turns a verdict into its incident: the alert, and the command that the policy chooses."""

from session_watchdog.domain import events
from session_watchdog.domain.changes import Change, Command, Opening
from session_watchdog.domain.judge import Verdict
from session_watchdog.domain.policy import Policy


def change_for(verdict: Verdict, policy: Policy, late_ms: int | None = None) -> Change:
    run, cause = verdict.run, verdict.cause
    is_silent = cause.reason == "process_silent"
    aborts = policy.aborts(run, cause.reason)
    # A silent process gets its abort only once it is back, so it must not recheck the silence.
    body = {
        "run": run.number,
        "cause": cause.as_json(),
        "condition": None if is_silent and aborts else verdict.condition,
        "stall": None if is_silent or verdict.cycle else run.stall,
    }
    is_held_back = aborts and policy.aborts_per_second is not None
    first = {**body, "action": "abort" if aborts and not is_held_back else "observe"}
    # Every verdict has this type. A real deadlock is one whose reason is `wait_cycle`.
    head = events.head("deadlock_detected", cause.summary)
    if verdict.cycle is not None:
        head["cycle"] = verdict.cycle
    if verdict.repeated_output is not None:
        head["repeatedOutput"] = verdict.repeated_output
    if is_silent or run.session_id is None:
        head["suggestedAction"] = events.INVESTIGATE
    return Change(
        verdict.incident_id,
        head,
        events.base(verdict.incident_id, run, cause),
        Opening(run.holder.id, run.number, cause.summary),
        command=Command(run.holder.id, {**first, "snapshot": aborts or not is_silent}),
        later_command=Command(run.holder.id, {**body, "action": "abort"}) if is_held_back else None,
        late_ms=late_ms,
    )
