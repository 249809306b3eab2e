"""Decides when to beat and what a beat holds. It never waits, and keeps no thread of its own."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from agents_sdk._keeper.beating.health import Presence
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.error_log import ErrorLog
from agents_sdk._keeper.measuring.liveness import Liveness
from agents_sdk._keeper.obeyer import Obeyer
from agents_sdk._keeper.obeying.command_queue import Commands
from agents_sdk._keeper.reviews import Reviews
from agents_sdk._keeper.settings import BEATS_A_LEASE, Settings
from agents_sdk._model.run import Holder
from agents_sdk._util import loop_calls
from agents_sdk._util.callback_threads import CallbackThreads

if TYPE_CHECKING:
    from agents_sdk._keeper.offline.heard_policy import HeardPolicy
    from agents_sdk._keeper.offline.judge import OfflineJudge

# A cycle counts only after its members have beaten again, so a holder that waits beats often.
_EAGER_BEAT_SECONDS = 0.2
_REPLY_SECONDS = 0.1
_INBOX_SECONDS = 0.25


class Keeper:
    reviews_type = Reviews

    def __init__(
        self, holder: Holder, settings: Settings, callbacks: CallbackThreads, presence: Presence
    ) -> None:
        self._holder = holder
        self._settings = settings
        self.errors = ErrorLog(callbacks, holder.clock)
        self._presence = presence
        holder.is_observed = presence.is_observed
        self.outbox = outbox = Outbox(holder.id, settings.hello)
        self._commands = commands = Commands(outbox, self.complain)
        self.reviews = reviews = self.reviews_type(
            holder, settings, outbox, commands, callbacks, self.complain
        )
        self.freezes, self.incidents = reviews.freezes, reviews.incidents
        self.liveness = Liveness(settings, reviews.by_number, reviews.loops)
        self._obeyer = Obeyer(holder, commands, reviews, self.complain)
        self._beaten_at = self._sending_since = self._rung_at = self._inbox_at = -math.inf
        self.has_room: Callable[[], bool] = lambda: not outbox.chunks
        """Whether another beat may begin."""
        self.send: Callable[[], None] = lambda: None
        """Called as soon as a beat is in `outbox.chunks`."""
        self.offline: OfflineJudge | None = None

    def enforce_offline(self, heard: "HeardPolicy", is_alone: bool = False) -> None:
        """Before its first turn, and not from its own thread, which must import nothing."""
        from agents_sdk._keeper.offline.judge import OfflineJudge

        whose = self._holder.id, self._settings.service
        self.offline = self.reviews.offline = OfflineJudge(
            self.reviews.by_number, *whose, self.outbox, self.errors, heard, is_alone
        )
        self._holder.is_observed = lambda: self._presence.is_observed() or heard.policy.observe
        self._presence.consequence = "this process enforces its sessions' limits by itself"

    def turn(self) -> float:
        """Does what is due, and returns the time of the next turn."""
        reviews = self.reviews
        now = reviews.begin_turn()
        # In a burst that Redis cannot keep up with, the stalls found so far would only pile up.
        is_ahead = reviews.is_behind and now < self._sending_since + _REPLY_SECONDS
        again_at = math.inf if is_ahead and not self.has_room() else self._work(now)
        # Last, since waking a loop lets go of the GIL.
        loop_calls.wake_loops()
        reviews.loops.ping()
        self.liveness.look(now)
        return min(again_at, reviews.probe_at)

    def _work(self, now: float) -> float:
        outbox, reviews = self.outbox, self.reviews
        refreshed = reviews.refresh(now)
        reviews.review_urgent(now)
        reviews.review_due(now)
        is_behind = reviews.is_behind
        # Renewals alone, however many, hold up no command and no report.
        is_in_burst = is_behind and outbox.has_new_stalls
        if self.offline is not None and self._judge_offline(self.offline, now):
            is_behind = is_in_burst = True
        may_obey = self._commands and not is_in_burst
        if may_obey:
            if outbox.has_new_stalls and self.has_room():
                self._beat(now, only_leases=True)
            self._obeyer.obey(now)
        if self.has_room() and self._wants_beat(now, refreshed):
            self._beat(now, only_leases=is_in_burst)
        if outbox.chunks:
            self._presence.ask(now)
        reviews.end_turn(now)
        self.errors.flush()
        if self._obeyer.write_snapshots() or is_behind or (may_obey and self._commands):
            return now
        beat_at = self._beaten_at + self._beat_every() if self.has_room() else math.inf
        return min(reviews.schedule.alarm(), beat_at)

    def _beat(self, now: float, only_leases: bool) -> None:
        if not self.outbox.has_new_stalls:
            self.reviews.give_way_if_long()
        self._beaten_at, self._sending_since = now, self.freezes.read_clock()
        self.outbox.beat(self.reviews.schedule.vouched_ms(now), only_leases, self._wants_inbox(now))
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
        for number, lease in self.reviews.by_number.items():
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
        for lease in list(self.reviews.by_number.values()):
            self.incidents.abandon(lease.run, now)
            self.reviews.retire(lease.run)

    def complain(self, error: BaseException) -> None:
        self.errors.bug(error)

    def _beat_every(self) -> float:
        usual = self._settings.silence_limit / BEATS_A_LEASE
        if self._commands.is_flood:
            return usual
        # Only a beat can tell whether a daemon's verdict is worth waiting for.
        awaits_daemon = self.offline is not None and self.offline.awaits_daemon
        is_eager = self.reviews.waits.filed or self._presence.is_in_doubt or awaits_daemon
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


def _texts(replies: Sequence[bytes]) -> list[str]:
    return [each.decode(errors="replace") for each in replies]
