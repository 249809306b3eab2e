"""Carries out commands, a slice in each turn, and afterwards writes their snapshots."""

from collections.abc import Callable

from agents_sdk._errors import StallWarning
from agents_sdk._keeper.obeying.command_queue import Commands
from agents_sdk._keeper.reviews import Reviews
from agents_sdk._model.run import Holder
from agents_sdk._util import loop_calls
from agents_sdk.wire import Json

_COMMAND_SECONDS_A_TURN = 0.02
_BATCH_SECONDS = 0.004
_SNAPSHOT_SECONDS_A_TURN = 0.01


class Obeyer:
    def __init__(
        self,
        holder: Holder,
        commands: Commands,
        reviews: Reviews,
        complain: Callable[[BaseException], None],
    ) -> None:
        self._holder = holder
        self._commands = commands
        self._reviews = reviews
        self._complain = complain
        self._clock = reviews.freezes.read_clock

    def obey(self, began: float) -> None:
        now, commands, wake_at = began, self._commands, began + _BATCH_SECONDS
        while commands and now - began < _COMMAND_SECONDS_A_TURN:
            try:
                if (command := commands.take()) is not None:
                    self._obey(command, now)
            except Exception as error:
                self._complain(error)
            now = self._clock()
            # Runs that are retired at once leave the garbage collector nothing to do.
            if self._holder.urgent:
                self._reviews.review_urgent(now)
            if now >= wake_at:
                loop_calls.wake_loops()
                wake_at = now + _BATCH_SECONDS
        loop_calls.wake_loops()

    def write_snapshots(self) -> bool:
        """Returns whether it should go on at once."""
        snapshots = self._reviews.incidents.snapshots
        if not snapshots or self._commands.is_flood:
            return False
        until = self._clock() + _SNAPSHOT_SECONDS_A_TURN
        while snapshots.write_oldest() and self._clock() < until:
            self._reviews.give_way()
        return bool(snapshots)

    def _obey(self, command: Json, now: float) -> None:
        reviews, incidents = self._reviews, self._reviews.incidents
        lease, action = reviews.by_number.get(int(command["run"])), command["action"]
        if action == "warn" and lease is not None:
            cause = command["cause"]
            warning = StallWarning(
                cause["reason"], cause["step"], cause["stuckAt"], cause["summary"]
            )
            reviews.warnings.tell(lease.run, warning)
        if action not in ("abort", "observe", "snapshot"):
            return
        incidents.open(command, lease, now)
        if lease is None:
            return
        if reviews.offline is not None:
            reviews.offline.hear(command, lease)
        # The snapshot took time, so the verdict is checked against a new reading.
        run, now = lease.run, self._clock()
        reviews.loops.look(now, probe=False)
        is_unchanged = reviews.leases.is_still_overdue(lease, command.get("condition"), now)
        if not is_unchanged:
            reviews.review(run, now)
        incidents.abort_if_due(command, lease, now)
        if is_unchanged and run.stop is not None and lease.waits is None:
            # Most blocks have ended by the next review, and their new record would be in vain.
            reviews.review(run, now, incidents.review)
        elif is_unchanged or run.stop is not None:
            reviews.review(run, now)
