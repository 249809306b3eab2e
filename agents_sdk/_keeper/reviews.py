"""Looks at each run when that is due: measures it, moves its incidents on, and retires it."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from agents_sdk._inspect.census import Census
from agents_sdk._keeper.beating.outbox import CHUNK_ITEMS_MAX, Outbox
from agents_sdk._keeper.beating.stopping import is_stopped
from agents_sdk._keeper.measuring import after_block
from agents_sdk._keeper.measuring.excuses import PoolWatches
from agents_sdk._keeper.measuring.histograms import Histograms
from agents_sdk._keeper.measuring.leases import Lease, Leases
from agents_sdk._keeper.measuring.loop_watches import LoopWatches
from agents_sdk._keeper.measuring.pauses import Freezes
from agents_sdk._keeper.measuring.schedule import Schedule
from agents_sdk._keeper.measuring.waits import Waits
from agents_sdk._keeper.measuring.warnings import Warnings, report_stop
from agents_sdk._keeper.obeying.command_queue import Commands
from agents_sdk._keeper.obeying.incidents import Incidents
from agents_sdk._keeper.settings import BEATS_A_LEASE, Settings
from agents_sdk._model.run import Holder, Run
from agents_sdk._util.callback_threads import CallbackThreads

if TYPE_CHECKING:
    from agents_sdk._keeper.offline.judge import OfflineJudge

TURN_SECONDS = 0.04
_REFRESH_SECONDS_MIN = 0.25
# Giving way can cost a switch interval, which a few stalls should not wait for.
_REVIEWS_A_SHORT_TURN = 12

_Review = Callable[[Lease, float], float | None]


class Reviews:
    leases_type = Leases
    incidents_type = Incidents

    def __init__(
        self,
        holder: Holder,
        settings: Settings,
        outbox: Outbox,
        commands: Commands,
        callbacks: CallbackThreads,
        complain: Callable[[BaseException], None],
    ) -> None:
        self._holder = holder
        self._settings = settings
        self._outbox = outbox
        self._commands = commands
        self._complain = complain
        self.by_number: dict[int, Lease] = {}
        self.freezes = Freezes(holder.clock)
        self._census = census = Census()
        self.schedule = Schedule(self.by_number, 2 * TURN_SECONDS)
        self.loops = LoopWatches(holder, settings.silence_limit)
        self._pools = PoolWatches(holder, census)
        self.leases = self.leases_type(outbox, self.freezes, census)
        self.waits = Waits(self.by_number, outbox, self.freezes, census)
        self.warnings = Warnings(self.leases, outbox, census, callbacks)
        self.incidents = self.incidents_type(settings, self.by_number, outbox, census, callbacks)
        self.histograms = Histograms(outbox)
        self.offline: OfflineJudge | None = None
        self.give_way: Callable[[], None] = lambda: None
        """Called between reviews, where a long turn can let the host's threads run."""
        self.is_behind = False
        """More reviews were due than the last turn got through."""
        self.probe_at = self._refresh_at = -math.inf
        self._count = self._to_refresh = 0
        self._froze_until = 0.0

    def begin_turn(self) -> float:
        # The clock is read before the sessions: a lease that is overdue by it was so in truth.
        now = self.freezes.read_clock()
        self._count = 0
        self._look_at_loops(now)
        self._pools.look(now)
        return now

    def end_turn(self, now: float) -> None:
        self.give_way_if_long()
        self.histograms.look(now)
        self._census.forget()

    def _look_at_loops(self, now: float) -> None:
        probe = now >= self.probe_at
        if probe:
            self.probe_at = now + TURN_SECONDS
        if self.loops.look(now, probe) or self.freezes.last_end != self._froze_until:
            self._froze_until = self.freezes.last_end
            for lease in self.waits.watched:
                lease.run.mark_urgent()

    def refresh(self, now: float) -> bool:
        """Brings the step shown for each run up to date, less often the more runs there are."""
        changed = self._holder.changed
        if now >= self._refresh_at and not self._to_refresh:
            spacing = max(_REFRESH_SECONDS_MIN, len(self.by_number) / 1_000)
            self._refresh_at = now + min(spacing, self._settings.silence_limit / BEATS_A_LEASE)
            self._to_refresh = len(changed)
        count = min(self._to_refresh, CHUNK_ITEMS_MAX)
        self._to_refresh -= count
        for _ in range(count):
            run = changed.popleft()
            if run.is_changed and run.number in self.by_number:
                self.review(run, now)
        return count > 0

    def review_urgent(self, now: float) -> None:
        urgent, ended = self._holder.urgent, self._holder.ended
        if ended:
            self._outbox.end([ended.popleft() for _ in range(len(ended))])
        self._holder.meet_new_runs()
        # A review may ask for a parent's or a child's, which should not have to wait a turn.
        for _ in range(3):
            for _ in range(len(urgent)):
                self.review(self._holder.take_urgent(), now)

    def review_due(self, now: float) -> None:
        """A burst goes out in slices, oldest first."""
        for _ in range(CHUNK_ITEMS_MAX):
            if (lease := self.schedule.pop_due(now)) is None:
                self.is_behind = False
                return
            self.review(lease.run, now)
        self.is_behind = True

    def review(self, run: Run, now: float, only: _Review | None = None) -> None:
        self._count += 1
        self.give_way_if_long()
        # However long this turn takes, it must not be mistaken for a freeze.
        self.freezes.read_clock()
        lease = self.by_number.get(run.number)
        if lease is None:
            if run.number not in self._holder.runs:
                return
            if run.closed and not run.has_news:
                self.retire(run)
                return
            lease = self.by_number[run.number] = Lease(run, self.loops.join(run))
            self.histograms.follow(run)
        try:
            again_at = (only or self._review_lease)(lease, now)
        except Exception as error:
            self._complain(error)
            # A lease that could not be read must not be left to run out.
            self.leases.suspend(lease)
            again_at = None if run.closed else now + 1
            if again_at is None:
                self.incidents.abandon(run, now)
        if again_at is None:
            self.retire(run)
        else:
            self.schedule.put(lease, again_at, now)
            if self.offline is not None:
                self.offline.note(lease)

    def give_way_if_long(self) -> None:
        is_hurried = self.is_behind or self._commands.is_flood
        if self._count > _REVIEWS_A_SHORT_TURN and not is_hurried:
            self.give_way()

    def _review_lease(self, lease: Lease, now: float) -> float | None:
        run = lease.run
        if run.closed:
            return self._review_closed(lease, now)
        times = [after_block.review(run, self._census, now), self.warnings.review(lease, now)]
        if not run.closed or run.stop is not None:
            times += self.leases.review(lease, now), self.waits.review(lease, now)
        again_at = self.incidents.review(lease, now)
        return None if again_at is None else min(again_at, *times)

    def _review_closed(self, lease: Lease, now: float) -> float | None:
        self.warnings.review(lease, now)
        again_at = self.incidents.review(lease, now)
        if again_at is None or lease.run.stop is None:
            return again_at
        return min(again_at, self.leases.review(lease, now), self.waits.review(lease, now))

    def retire(self, run: Run) -> None:
        self._holder.runs.pop(run.number, None)
        if is_stopped(run):
            report_stop(self._outbox, run)
        self._outbox.close(run.number, run.options.id or None)
        if lease := self.by_number.pop(run.number, None):
            self.waits.forget(lease)
            if self.offline is not None:
                self.offline.forget(lease)
            if lease.loop is not None:
                lease.loop.runs -= 1
        self.histograms.finish(run)
        if run.closed:
            run.let_go(run.block.has_exited)
