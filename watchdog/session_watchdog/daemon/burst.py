"""Detects a burst of stalls, during which the scanner puts off everything but alerts."""

from session_watchdog.store.leader import BATCH_MAX, TickResult

# Stalls that come no faster than this leave time for their outcomes and snapshots.
_STEADY_STALLS_A_SECOND = 2_500
_BROKER_PATIENCE_SECONDS = 0.25
# An endless flood of stalls must not delay outcomes and snapshots for ever.
_SECONDS_MAX = 5.0


class Burst:
    """Starts when stalls are a full batch ahead of the steady rate. Ends when they have fallen back
    to it, and their alerts are sent or have stopped moving."""

    def __init__(self) -> None:
        self.is_on = False
        self._ahead = 0.0
        self._has_timed_out = False
        self._began_at = self._moved_at = self._updated_at = 0.0
        self._sent: bytes | None = None
        self._last_alert = 0

    def update(self, overdue: int, due: TickResult, now: float) -> None:
        self._ahead = max(self._ahead - (now - self._updated_at) * _STEADY_STALLS_A_SECOND, 0)
        is_rushing = self._ahead > 0 or overdue >= BATCH_MAX
        self._ahead, self._updated_at = min(self._ahead + overdue, 2 * BATCH_MAX), now
        if is_rushing:
            self._last_alert = _number(due.seq) + overdue
        if is_rushing or due.sent != self._sent:
            self._sent, self._moved_at = due.sent, now
        if not self.is_on:
            self._has_timed_out &= is_rushing
            self.is_on, self._began_at = self._ahead >= BATCH_MAX and not self._has_timed_out, now
        else:
            is_unsent = _number(due.sent) < min(self._last_alert, _number(due.seq))
            is_relaying = is_unsent and now - self._moved_at < _BROKER_PATIENCE_SECONDS
            self._has_timed_out = now - self._began_at >= _SECONDS_MAX
            self.is_on = (is_rushing or is_relaying) and not self._has_timed_out


def _number(counter: bytes | None) -> int:
    """The tick has just repaired any counter that was no number."""
    return int(counter or 0)
