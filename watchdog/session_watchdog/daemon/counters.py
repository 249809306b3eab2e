"""The counters behind `/metrics`, for one namespace. They need no metrics library."""

from bisect import bisect_left

from agents_sdk.wire.judging.policy import VERDICT_REASONS
from session_watchdog.domain.changes import Change

OTHER = "other"
WARNING_REASONS = (
    "slow_step", "task_overdue", "orphaned_wait", "repetition", "budget_low", "budget_exhausted",
)  # fmt: skip
OUTCOMES = {
    "session_aborted": "aborted",
    "abort_failed": "abort_failed",
    "step_recovered": "saved",
    "session_recovered": "recovered",
    "session_ended": "ended",
    "session_lost": "lost",
    "session_stopped": "stopped",
}
SNAPSHOT_RESULTS = {"snapshot_exported": "exported", "snapshot_failed": "failed"}
LATENESS_BOUNDS_MS = 2, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 60_000


class Lateness:
    def __init__(self) -> None:
        self.counts = [0] * (len(LATENESS_BOUNDS_MS) + 1)
        """One count for each bucket, not cumulative. The last bucket has no upper bound."""
        self.sum_ms = 0.0


class Counters:
    """The keys are fixed, so that no client can create new metric labels."""

    def __init__(self) -> None:
        self.verdicts = dict.fromkeys((*VERDICT_REASONS, OTHER), 0)
        self.warnings = dict.fromkeys((*WARNING_REASONS, OTHER), 0)
        self.events = dict.fromkeys((*OUTCOMES, *SNAPSHOT_RESULTS), 0)
        self.stalls, self.silences = Lateness(), Lateness()
        self.records_skipped = 0

    def count(self, change: Change, since_tick_ms: float) -> None:
        """Counts a change that added an event. Redis adds each only once, so none counts twice."""
        type = change.head["type"] if change.head else ""
        reason = change.base.get("reason") if change.base else OTHER
        if type == "deadlock_detected":
            self.verdicts[reason if reason in self.verdicts else OTHER] += 1
            if change.late_ms is not None:
                lateness = self.silences if reason == "process_silent" else self.stalls
                late_ms = change.late_ms + since_tick_ms
                lateness.counts[bisect_left(LATENESS_BOUNDS_MS, late_ms)] += 1
                lateness.sum_ms += late_ms
        elif type == "stall_warning":
            self.warnings[reason if reason in self.warnings else OTHER] += 1
        elif type in self.events:
            self.events[type] += 1

    def count_forgotten(self, types: list[str]) -> None:
        """Counts the final events that forget.lua added for holders that are gone."""
        for type in types:
            self.events[type] += 1
