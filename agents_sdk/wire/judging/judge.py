"""Decides whether a run has stalled, and why."""

from dataclasses import dataclass

from agents_sdk.wire import Json, derived_id
from agents_sdk.wire.judging.policy import Policy
from agents_sdk.wire.judging.records import Cause, Limit, Run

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
    repeated_output: dict[str, int] | None = None

    def commands(self, policy: Policy) -> tuple[Json, Json | None]:
        """The command for the holder, and an abort to follow once the cap lets it through."""
        run, is_silent = self.run, self.cause.reason == "process_silent"
        aborts = policy.aborts(run, self.cause.reason)
        is_held_back = aborts and policy.aborts_per_second is not None
        # A silent process gets its abort only once it is back, so it must not recheck the silence.
        first: Json = {
            "run": run.number,
            "cause": self.cause.as_json(),
            "condition": None if is_silent and aborts else self.condition,
            "stall": None if is_silent or self.cycle else run.stall,
            "action": "abort" if aborts and not is_held_back else "observe",
        }
        later = {**first, "action": "abort"} if is_held_back else None
        first["snapshot"] = aborts or not is_silent
        return first, later


def judge(run: Run, deadline_ms: int) -> Verdict | None:
    """Compares the deadline with the holder's own clock, so a delayed beat cannot fake a stall."""
    clock_ms = run.holder.clock_ms
    if deadline_ms > clock_ms:
        return None
    clock_ms = latest_reading_ms(run)
    limit = _foremost(run.limits) if run.limits else Limit("idle", step=run.step)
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
    incident_id = derived_id(run.id, "stall", run.stall)
    return Verdict(run, incident_id, cause, limit.key, None, limit.repeated_output)


def _foremost(limits: tuple[Limit, ...]) -> Limit:
    if len(limits) == 1:
        return limits[0]
    return min(limits, key=lambda each: _RANKS.get(each.kind, len(_RANKS)))


def latest_reading_ms(run: Run) -> int:
    """The latest known reading of the holder's clock. In a burst, its beats lag behind."""
    clock_ms, seen_at_ms = run.holder.clock_ms, run.seen_at_ms
    return seen_at_ms if seen_at_ms and seen_at_ms > clock_ms else clock_ms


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
    allowed = "" if limit.kind == "idle" else duration(limit.limit_ms)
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
    if output := limit.repeated_output:
        what += (
            f": the model's output has repeated itself for {output['characters']:,} characters,"
            f" with a period of {output['period']:,}"
        )
    return f"{what}{', while blocking its event loop' if run.blocks_loop else ''}.{place}"
