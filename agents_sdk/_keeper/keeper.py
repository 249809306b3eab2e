"""Decides when to beat and what a beat holds. It never waits, and keeps no thread of its own."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from agents_sdk._abort import loop_calls
from agents_sdk._errors import StallWarning
from agents_sdk._inspect.census import Census
from agents_sdk._keeper.beating.health import Presence
from agents_sdk._keeper.beating.outbox import CHUNK_ITEMS_MAX, Outbox
from agents_sdk._keeper.beating.stopping import is_stopped
from agents_sdk._keeper.error_log import ErrorLog
from agents_sdk._keeper.measuring import after_block
from agents_sdk._keeper.measuring.excuses import PoolWatches
from agents_sdk._keeper.measuring.histograms import Histograms
from agents_sdk._keeper.measuring.leases import Lease, Leases
from agents_sdk._keeper.measuring.liveness import Liveness
from agents_sdk._keeper.measuring.loop_watches import LoopWatches
from agents_sdk._keeper.measuring.pauses import Freezes
from agents_sdk._keeper.measuring.schedule import Schedule
from agents_sdk._keeper.measuring.waits import Waits
from agents_sdk._keeper.measuring.warnings import Warnings, report_stop
from agents_sdk._keeper.obeying.command_queue import Commands
from agents_sdk._keeper.obeying.incidents import Incidents
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import Holder, Run
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.wire import Json

if TYPE_CHECKING:
    from agents_sdk._keeper.offline.heard_policy import HeardPolicy
    from agents_sdk._keeper.offline.judge import OfflineJudge

TURN_SECONDS = 0.04
_BEATS_A_LEASE = 5
# A cycle counts only after its members have beaten again, so a holder that waits beats often.
_EAGER_BEAT_SECONDS = 0.2
_REFRESH_SECONDS_MIN = 0.25
_COMMAND_SECONDS_A_TURN = 0.02
_BATCH_SECONDS = 0.004
_SNAPSHOT_SECONDS_A_TURN = 0.01
_REPLY_SECONDS = 0.1
_INBOX_SECONDS = 0.25
# Giving way can cost a switch interval, which a few stalls should not wait for.
_REVIEWS_A_SHORT_TURN = 12

_Review = Callable[[Lease, float], float | None]


class Keeper:
    def __init__(
        self, holder: Holder, settings: Settings, callbacks: CallbackThreads, presence: Presence
    ) -> None:
        self._holder = holder
        self._settings = settings
        self.errors = ErrorLog(callbacks, holder.clock)
        self._presence = presence
        holder.is_observed = presence.is_observed
        self._by_number: dict[int, Lease] = {}
        self.outbox = outbox = Outbox(holder.id, settings.hello)
        self.freezes = Freezes(holder.clock)
        self._census = census = Census()
        self._schedule = Schedule(self._by_number, 2 * TURN_SECONDS)
        self._loops = LoopWatches(holder, settings.silence_limit)
        self.liveness = Liveness(settings, self._by_number, self._loops)
        self._pools = PoolWatches(holder, census)
        self._leases = Leases(outbox, self.freezes, census)
        self._waits = Waits(self._by_number, outbox, self.freezes, census)
        self._warnings = Warnings(self._leases, outbox, census, callbacks)
        self.incidents = Incidents(settings, self._by_number, outbox, census, callbacks)
        self._histograms = Histograms(outbox)
        self._commands = Commands(outbox, self.complain)
        self._probe_at = self._refresh_at = self._beaten_at = -math.inf
        self._sending_since = self._rung_at = self._inbox_at = -math.inf
        self.is_behind = False
        self._to_refresh = 0
        self._froze_until = 0.0
        self.give_way: Callable[[], None] = lambda: None
        """Called between reviews, where a long turn can let the host's threads run."""
        self._reviews = 0
        self.has_room: Callable[[], bool] = lambda: not outbox.chunks
        """Whether another beat may begin."""
        self.send: Callable[[], None] = lambda: None
        """Called as soon as a beat is in `outbox.chunks`."""
        self.offline: OfflineJudge | None = None

    def enforce_offline(self, heard: "HeardPolicy", is_alone: bool = False) -> None:
        """Before its first turn, and not from its own thread, which must import nothing."""
        from agents_sdk._keeper.offline.judge import OfflineJudge

        whose = self._holder.id, self._settings.service
        self.offline = OfflineJudge(
            self._by_number, *whose, self.outbox, self.errors, heard, is_alone
        )
        self._holder.is_observed = lambda: self._presence.is_observed() or heard.policy.observe
        self._presence.consequence = "this process enforces its sessions' limits by itself"

    def turn(self) -> float:
        """Does what is due, and returns the time of the next turn."""
        # The clock is read before the sessions: a lease that is overdue by it was so in truth.
        now = self.freezes.read_clock()
        self._reviews = 0
        self._look_at_loops(now)
        self._pools.look(now)
        # In a burst that Redis cannot keep up with, the stalls found so far would only pile up.
        is_ahead = self.is_behind and now < self._sending_since + _REPLY_SECONDS
        again_at = math.inf if is_ahead and not self.has_room() else self._work(now)
        # Last, since waking a loop lets go of the GIL.
        self._loops.ping()
        self.liveness.look(now)
        return min(again_at, self._probe_at)

    def _work(self, now: float) -> float:
        outbox = self.outbox
        refreshed = self._refresh(now)
        self._review_urgent(now)
        is_behind = self.is_behind = not self._review_due(now)
        # Renewals alone, however many, hold up no command and no report.
        is_in_burst = is_behind and outbox.has_new_stalls
        if self.offline is not None and self._judge_offline(self.offline, now):
            is_behind = is_in_burst = True
        may_obey = self._commands and not is_in_burst
        if may_obey:
            if outbox.has_new_stalls and self.has_room():
                self._beat(now, only_leases=True)
            self._obey_commands(now)
        if self.has_room() and self._wants_beat(now, refreshed):
            self._beat(now, only_leases=is_in_burst)
        if outbox.chunks:
            self._presence.ask(now)
        self._give_way_if_long()
        self._histograms.look(now)
        self.errors.flush()
        self._census.forget()
        loop_calls.wake_loops()
        if may_write := self.incidents.snapshots and not self._commands.is_flood:
            self._write_snapshots()
        if is_behind or (may_obey and self._commands) or (may_write and self.incidents.snapshots):
            return now
        beat_at = self._beaten_at + self._beat_every() if self.has_room() else math.inf
        return min(self._schedule.alarm(), beat_at)

    def _beat(self, now: float, only_leases: bool) -> None:
        if not self.outbox.has_new_stalls:
            self._give_way_if_long()
        self._beaten_at, self._sending_since = now, self.freezes.read_clock()
        self.outbox.beat(self._schedule.vouched_ms(now), only_leases, self._wants_inbox(now))
        self.send()

    def hear_reply(self, reply: list[Any]) -> None:
        """Takes Redis's answer to the first of `outbox.chunks`."""
        now = self.freezes.read_clock()
        if reply[0] == "ok":
            self.outbox.delivered()
            self._sending_since = now
            self._presence.answered(reply[1], now, bool(reply[3]))
            if self.offline is not None and len(reply) > 4:
                self.offline.hear_policy(reply[4])
            inbox = zip(_texts(reply[2][::2]), reply[2][1::2], strict=True)
            self._commands.hear_inbox(inbox)
        else:
            self._replace_all(now, *reply[1:5])

    def _replace_all(
        self,
        now: float,
        stored_number: int,
        stored_runs: list[bytes],
        open_incidents: list[bytes],
        inbox: Sequence[bytes] = (),
    ) -> None:
        self.outbox.start_over(stored_number, _texts(stored_runs))
        for number, lease in self._by_number.items():
            self.outbox.file(number, lease.deadline_ms, lease.record, bool(lease.overdue))
            if lease.waits is not None:
                self.outbox.file_waits(number, lease.waits)
        names = _texts(open_incidents)
        unobeyed = self._commands.unobeyed(_texts(inbox))
        self.incidents.report_again(
            dict(zip(names[::2], names[1::2], strict=True)),
            # The id of a verdict's command begins with its incident's.
            {each.partition(".")[0] for each in unobeyed},
            since=now - self._settings.silence_limit,
        )

    def hear_commands(self, texts: list[bytes]) -> None:
        if texts:
            self._rung_at = self._holder.clock()
        self._commands.hear_bell(texts)

    def retire_all(self) -> None:
        """The watchdog is closing: what is still open ends here, as far as Redis is concerned."""
        now = self.freezes.read_clock()
        for lease in list(self._by_number.values()):
            self.incidents.abandon(lease.run, now)
            self._retire(lease.run)
        while self.incidents.snapshots.write_oldest():
            pass

    def complain(self, error: BaseException) -> None:
        self.errors.bug(error)

    def _beat_every(self) -> float:
        usual = self._settings.silence_limit / _BEATS_A_LEASE
        # Only a beat can tell whether a daemon's verdict is worth waiting for.
        awaits_daemon = self.offline is not None and self.offline.awaits_daemon
        is_eager = self._waits.filed or self._presence.is_in_doubt or awaits_daemon
        if self._commands.is_flood:
            return usual
        return min(usual, _EAGER_BEAT_SECONDS) if is_eager else usual

    def _judge_offline(self, offline: "OfflineJudge", now: float) -> bool:
        """Returns whether there is more to judge. Its commands come in as a daemon's do."""
        has_daemon = not (offline.is_alone or self._presence.is_offline(now))
        self.hear_commands(offline.commands(now, has_daemon))
        return not has_daemon and bool(offline.unjudged)

    def _wants_beat(self, now: float, refreshed: bool) -> bool:
        outbox = self.outbox
        is_due = now >= self._beaten_at + self._beat_every()
        if self._commands.is_flood:
            # Freeing those that are still stuck comes before the news of those that are free.
            return is_due or outbox.has_new_stalls
        return is_due or outbox.is_urgent or (refreshed and outbox.has_new_records)

    def _wants_inbox(self, now: float) -> bool:
        """While the bell brings commands, the inbox mostly repeats them."""
        if now < min(self._rung_at, self._inbox_at) + _INBOX_SECONDS:
            return False
        self._inbox_at = now
        return True

    def _look_at_loops(self, now: float) -> None:
        probe = now >= self._probe_at
        if probe:
            self._probe_at = now + TURN_SECONDS
        if self._loops.look(now, probe) or self.freezes.last_end != self._froze_until:
            self._froze_until = self.freezes.last_end
            for lease in self._waits.watched:
                lease.run.mark_urgent()

    def _refresh(self, now: float) -> bool:
        """Brings the step shown for each run up to date, less often the more runs there are."""
        changed = self._holder.changed
        if now >= self._refresh_at and not self._to_refresh:
            spacing = max(_REFRESH_SECONDS_MIN, len(self._by_number) / 1_000)
            self._refresh_at = now + min(spacing, self._settings.silence_limit / _BEATS_A_LEASE)
            self._to_refresh = len(changed)
        count = min(self._to_refresh, CHUNK_ITEMS_MAX)
        self._to_refresh -= count
        for _ in range(count):
            run = changed.popleft()
            if run.is_changed and run.number in self._by_number:
                self._review(run, now)
        return count > 0

    def _review_urgent(self, now: float) -> None:
        urgent, ended = self._holder.urgent, self._holder.ended
        if ended:
            self.outbox.end([ended.popleft() for _ in range(len(ended))])
        self._holder.meet_new_runs()
        # A review may ask for a parent's or a child's, which should not have to wait a turn.
        for _ in range(3):
            for _ in range(len(urgent)):
                self._review(self._holder.take_urgent(), now)

    def _review_due(self, now: float) -> bool:
        """Returns whether it got through them all. A burst goes out in slices, oldest first."""
        for _ in range(CHUNK_ITEMS_MAX):
            if (lease := self._schedule.pop_due(now)) is None:
                return True
            self._review(lease.run, now)
        return False

    def _review(self, run: Run, now: float, only: _Review | None = None) -> None:
        self._reviews += 1
        self._give_way_if_long()
        # However long this turn takes, it must not be mistaken for a freeze.
        self.freezes.read_clock()
        lease = self._by_number.get(run.number)
        if lease is None:
            if run.number not in self._holder.runs:
                return
            if run.closed and not run.has_news:
                self._retire(run)
                return
            lease = self._by_number[run.number] = Lease(run, self._loops.join(run))
            self._histograms.follow(run)
        try:
            again_at = (only or self._review_lease)(lease, now)
        except Exception as error:
            self.complain(error)
            # A lease that could not be read must not be left to run out.
            self._leases.suspend(lease)
            again_at = None if run.closed else now + 1
            if again_at is None:
                self.incidents.abandon(run, now)
        if again_at is None:
            self._retire(run)
        else:
            self._schedule.put(lease, again_at, now)
            if self.offline is not None:
                self.offline.note(lease)

    def _give_way_if_long(self) -> None:
        is_hurried = self.is_behind or self._commands.is_flood
        if self._reviews > _REVIEWS_A_SHORT_TURN and not is_hurried:
            self.give_way()

    def _review_lease(self, lease: Lease, now: float) -> float | None:
        run = lease.run
        if run.closed:
            return self._review_closed(lease, now)
        times = [after_block.review(run, self._census, now), self._warnings.review(lease, now)]
        if not run.closed or run.stop is not None:
            times += self._leases.review(lease, now), self._waits.review(lease, now)
        again_at = self.incidents.review(lease, now)
        return None if again_at is None else min(again_at, *times)

    def _review_closed(self, lease: Lease, now: float) -> float | None:
        self._warnings.review(lease, now)
        again_at = self.incidents.review(lease, now)
        if again_at is None or lease.run.stop is None:
            return again_at
        return min(again_at, self._leases.review(lease, now), self._waits.review(lease, now))

    def _retire(self, run: Run) -> None:
        self._holder.runs.pop(run.number, None)
        if is_stopped(run):
            report_stop(self.outbox, run)
        self.outbox.close(run.number, run.options.id or None)
        if lease := self._by_number.pop(run.number, None):
            self._waits.forget(lease)
            if self.offline is not None:
                self.offline.forget(lease)
            if lease.loop is not None:
                lease.loop.runs -= 1
        self._histograms.finish(run)
        if run.closed:
            run.let_go(run.block.has_exited)

    def _obey_commands(self, began: float) -> None:
        now, commands, wake_at = began, self._commands, began + _BATCH_SECONDS
        while commands and now - began < _COMMAND_SECONDS_A_TURN:
            try:
                if (command := commands.take()) is not None:
                    self._obey(command, now)
            except Exception as error:
                self.complain(error)
            now = self.freezes.read_clock()
            if self._holder.urgent:
                self._review_urgent(now)
            if now >= wake_at:
                loop_calls.wake_loops()
                wake_at = now + _BATCH_SECONDS
        loop_calls.wake_loops()

    def _write_snapshots(self) -> None:
        until = self.freezes.read_clock() + _SNAPSHOT_SECONDS_A_TURN
        while self.incidents.snapshots.write_oldest() and self.freezes.read_clock() < until:
            self.give_way()

    def _obey(self, command: Json, now: float) -> None:
        lease, action = self._by_number.get(int(command["run"])), command["action"]
        if action == "warn" and lease is not None:
            cause = command["cause"]
            warning = StallWarning(
                cause["reason"], cause["step"], cause["stuckAt"], cause["summary"]
            )
            self._warnings.tell(lease.run, warning)
        if action not in ("abort", "observe", "snapshot"):
            return
        self.incidents.open(command, lease, now)
        if lease is None:
            return
        if self.offline is not None:
            self.offline.hear(command, lease)
        # The snapshot took time, so the verdict is checked against a new reading.
        now = self.freezes.read_clock()
        self._loops.look(now, probe=False)
        is_unchanged = self._leases.is_still_overdue(lease, command.get("condition"), now)
        if not is_unchanged:
            self._review(lease.run, now)
        self.incidents.abort_if_due(command, lease, now)
        if is_unchanged and lease.run.stop is not None and lease.waits is None:
            # Most blocks have ended by the next review, and their new record would be in vain.
            self._review(lease.run, now, self.incidents.review)
        elif is_unchanged or lease.run.stop is not None:
            self._review(lease.run, now)


def _texts(replies: Sequence[bytes]) -> list[str]:
    return [each.decode(errors="replace") for each in replies]
