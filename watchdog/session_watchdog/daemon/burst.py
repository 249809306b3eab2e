"""Detects a burst of stalls, during which the scanner puts off everything but alerts."""

from session_watchdog.store.leader import BATCH_MAX, TickResult

_BROKER_PATIENCE_SECONDS = 0.25
# An endless flood of stalls must not delay outcomes and snapshots for ever.
_SECONDS_MAX = 5.0


class Burst:
    """Starts with a full batch of overdue leases. Ends when their alerts are sent, or stall."""

    def __init__(self) -> None:
        self.is_on = False
        self._began_at = self._moved_at = 0.0
        self._sent: bytes | None = None

    def update(self, overdue: int, due: TickResult, now: float) -> None:
        if overdue or due.sent != self._sent:
            self._sent, self._moved_at = due.sent, now
        if not self.is_on:
            self.is_on, self._began_at = overdue >= BATCH_MAX, now
        else:
            is_relaying = due.sent != due.seq and now - self._moved_at < _BROKER_PATIENCE_SECONDS
            self.is_on = (overdue > 0 or is_relaying) and now - self._began_at < _SECONDS_MAX
