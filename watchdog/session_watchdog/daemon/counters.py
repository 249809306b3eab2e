"""Counts what this daemon has recorded in one namespace. It needs no metrics library."""

from bisect import bisect_left

from session_watchdog.domain.changes import Change
from session_watchdog.domain.policy import VERDICT_REASONS

OTHER = "other"
WARNING_REASONS = (
    "slow_step", "task_overdue", "orphaned_wait", "repetition", "budget_low", "budget_exhausted",
)  # fmt: skip
OUTCOMES = {
    "session_aborted": "aborted",
    "abort_failed": "abort_failed",
    "session_recovered": "recovered",
    "session_ended": "ended",
    "session_lost": "lost",
}
SNAPSHOT_RESULTS = {"snapshot_exported": "exported", "snapshot_failed": "failed"}
LATENESS_BOUNDS_MS = 2, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 60_000


class Lateness:
    def __init__(self) -> None:
        self.counts = [0] * (len(LATENESS_BOUNDS_MS) + 1)
        """Of each bucket alone. The last has no bound."""
        self.sum_ms = 0.0


class Tally:
    """No key is ever added, so no client can make up a label."""

    def __init__(self) -> None:
        self.verdicts = dict.fromkeys((*VERDICT_REASONS, OTHER), 0)
        self.warnings = dict.fromkeys((*WARNING_REASONS, OTHER), 0)
        self.events = dict.fromkeys((*OUTCOMES, *SNAPSHOT_RESULTS), 0)
        self.stalls, self.silences = Lateness(), Lateness()
        self.records_skipped = 0

    def count(self, change: Change, since_tick_ms: float) -> None:
        """For a change that appended its event. Redis lets only one daemon do so, and once."""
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

    def count_given_up(self, types: list[str]) -> None:
        """Incidents that Redis ended for a holder that is gone."""
        for type in types:
            self.events[type] += 1
