"""Decides whether a run has stalled, and why."""

from dataclasses import dataclass

from agents_sdk.wire import derived_id
from session_watchdog.domain.records import Cause, Limit, Run

# In order of precedence. A kind from a later release is judged as a plain lack of progress.
_REASONS = {
    "session": "session_timeout",
    "step": "step_timeout",
    "wait": "wait_timeout",
    "exit": "exit_timeout",
    "idle": "no_progress",
    "repeats": "repetition",
}
_RANKS = {kind: rank for rank, kind in enumerate(_REASONS)}


@dataclass(slots=True)
class Verdict:
    run: Run
    incident_id: str
    cause: Cause
    condition: str | None
    """The holder checks this again before it aborts. If it is no longer true, the run recovered."""
    cycle: tuple[str, ...] | None = None


def judge(run: Run, deadline_ms: int) -> Verdict | None:
    """Compares the deadline with the holder's own clock, so a delayed beat cannot fake a stall."""
    clock_ms = run.holder.clock_ms
    if deadline_ms > clock_ms:
        return None
    clock_ms = latest_reading_ms(run)
    limit = min(
        run.limits,
        key=lambda each: _RANKS.get(each.kind, len(_RANKS)),
        default=Limit("idle", step=run.step),
    )
    inactive_ms = None if limit.progress_at_ms is None else max(clock_ms - limit.progress_at_ms, 0)
    reason = "loop_blocked" if run.blocks_loop else _REASONS.get(limit.kind, "no_progress")
    cause = Cause(
        reason,
        _summary(run, limit, inactive_ms),
        limit.step,
        run.stuck_at,
        inactive_ms,
        run.stuck_file,
    )
    return Verdict(run, derived_id(run.id, "stall", run.stall), cause, limit.key)


def latest_reading_ms(run: Run) -> int:
    """The latest known reading of the holder's clock. In a burst, its beats lag behind."""
    return max(run.holder.clock_ms, run.seen_at_ms or run.holder.clock_ms)


def judge_silence(run: Run, last_beat: int, silent_ms: int) -> Verdict:
    """The verdict on one run of a holder that has sent no beat for a whole lease."""
    holder = run.holder
    step = f" Its last known step was {run.step!r}." if run.step else ""
    summary = (
        f"Process {holder.pid} on {holder.host} has sent no beat for {duration(silent_ms)}."
        f" It is dead, frozen, or cut off from Redis.{step}"
    )
    if holder.death:
        summary = f"Process {holder.pid} on {holder.host} {holder.death}.{step}"
    cause = Cause("process_silent", summary, run.step, run.stuck_at, silent_ms, run.stuck_file)
    return Verdict(run, derived_id(run.id, "silent", last_beat), cause, "silent")


def duration(milliseconds: int | None) -> str:
    if milliseconds is None:
        return "an unknown time"
    seconds = milliseconds / 1000
    return f"{seconds:.3g} s" if seconds < 600 else f"{seconds / 60:.0f} min"


def _summary(run: Run, limit: Limit, inactive_ms: int | None) -> str:
    place = f" It is stuck at {run.stuck_at}." if run.stuck_at else ""
    allowed = duration(limit.limit_ms)
    if run.session_id is None:
        blocked = duration(inactive_ms)
        return f"Code outside any session has blocked an event loop for {blocked}.{place}"
    within = f" in step {limit.step!r}" if limit.step else ""
    if limit.kind == "session":
        what = f"The session passed its timeout of {allowed}{within}"
    elif limit.kind == "step":
        what = f"Step {limit.step!r} passed its timeout of {allowed}"
    elif limit.kind == "wait":
        what = f"The wait for {limit.step!r} passed its timeout of {allowed}"
    elif limit.kind == "exit":
        what = f"The agent gave its result, but had not exited {allowed} later"
    elif limit.kind == "repeats":
        calls = " → ".join(limit.calls)
        what = f"The same calls ({calls}) gave the same results {limit.turns} times"
    else:
        what = f"No progress for {duration(inactive_ms)}{within}"
    return f"{what}{', while blocking its event loop' if run.blocks_loop else ''}.{place}"
