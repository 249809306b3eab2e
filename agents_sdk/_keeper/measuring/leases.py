"""Turns a run into its lease: a deadline, and the record that the daemon needs to judge it."""

import math

from agents_sdk._inspect.census import Census, place_in, stuck_worker
from agents_sdk._inspect.peers import model_of, peer_of
from agents_sdk._inspect.worker import Worker
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.excuses import excused_until
from agents_sdk._keeper.measuring.limits import Limit, ceil_ms, floor_ms
from agents_sdk._keeper.measuring.pauses import Freezes, credited_deadline, merged
from agents_sdk._keeper.measuring.records import Lease, identity, record_of
from agents_sdk._model.run import Scope
from agents_sdk._runtime.frames import users_place

__all__ = ["Lease", "Leases", "identity"]

_KIND_ORDER = ("session", "step", "wait", "exit", "idle", "repeats")
# While a loop is paused a deadline keeps receding, so it is renewed in strides.
_PAUSED_STRIDE_SECONDS = 0.1


class Leases:
    def __init__(self, outbox: Outbox, freezes: Freezes, census: Census) -> None:
        self._outbox = outbox
        self._freezes = freezes
        self._census = census

    def credited(self, lease: Lease, scope: Scope, since: float, seconds: float) -> float:
        freezes, loop = self._freezes, lease.loop
        if lease.run.limits.froze_process:
            return since + seconds
        pauses = freezes.spans_after(since) if freezes.last_end > since else []
        if loop is not None and (loop.is_paused or loop.last_pause_end > since):
            pauses.extend(loop.spans_for(scope, since))
        return credited_deadline(since, seconds, merged(pauses)) if pauses else since + seconds

    def review(self, lease: Lease, now: float) -> float:
        """Files the run as it stands, having read `now` first. Returns when its lease runs out."""
        run = lease.run
        run.begin_review()
        progress_at = lease.progress_at = run.progress_at()
        scopes = list(run.scopes)
        deadline, overdue = (math.inf, []) if run.stop else self._measure(lease, scopes, now)
        if overdue and not run.needs_slow_path:
            # A touch since we measured would not have told us. Ask to be told, and check again.
            run.await_progress()
            if run.progress_at() != progress_at:
                scopes = list(run.scopes)
                deadline, overdue = self._measure(lease, scopes, now)
        run.note_deadline(deadline)
        if overdue or lease.overdue or lease.reprieved:
            self._note_stall(lease, overdue, scopes)
        self._file(lease, scopes, None if deadline == math.inf else ceil_ms(deadline), now)
        return math.inf if overdue else deadline

    def is_still_overdue(self, lease: Lease, condition: str | None, now: float) -> bool:
        """Whether a review would find the stall that was judged, and nothing new."""
        run = lease.run
        if condition not in lease.overdue or run.is_urgent or run.stop or not run.is_in_block:
            return False
        overdue = self._measure(lease, list(run.scopes), now)[1]
        return overdue == [*lease.overdue.values()] and run.needs_slow_path

    def suspend(self, lease: Lease) -> None:
        """Takes away a deadline that the keeper cannot vouch for, until the next review."""
        if lease.deadline_ms is not None and not lease.overdue:
            lease.deadline_ms = None
            self._outbox.renew(lease.run.number, None)

    def _measure(self, lease: Lease, scopes: list[Scope], now: float) -> tuple[float, list[Limit]]:
        nearest, overdue, now_ms = math.inf, [], floor_ms(now)
        for limit in limits.limits_of(lease.run, scopes):
            deadline = limit.deadline
            if limit.kind == "repeats":
                deadline = min(deadline, now_ms / 1000 - 0.001)
            elif deadline <= now and limit.kind != "session":
                deadline = self.credited(lease, limit.scope, limit.since, limit.seconds)
                if deadline <= now and limit.kind == "idle":
                    deadline = max(deadline, excused_until(limit, self._census, now))
                if deadline > now and lease.loop is not None and lease.loop.is_paused:
                    deadline = max(deadline, now + _PAUSED_STRIDE_SECONDS)
                    lease.loop.put_off(lease.run)
            if deadline * 1000 <= now_ms:
                overdue.append(limit)
            if deadline < nearest:
                nearest = deadline
        if len(overdue) > 1:
            overdue.sort(key=lambda limit: (_KIND_ORDER.index(limit.kind), limit.deadline))
        return nearest, overdue

    def _note_stall(self, lease: Lease, overdue: list[Limit], scopes: list[Scope]) -> None:
        before = {*lease.reprieved, *lease.overdue}
        lease.overdue = {limit.key: limit for limit in overdue}
        if before:
            lease.reprieved = frozenset(before.difference(lease.overdue))
        if lease.reprieved:
            standing = () if lease.run.stop else limits.limits_of(lease.run, scopes)
            lease.reprieved &= {each.key for each in standing}
        if not lease.reprieved and before.isdisjoint(lease.overdue):
            lease.stall += bool(before)
            self._outbox.is_urgent = True
            lease.stuck_at = None
        if overdue and lease.stuck_at is None:
            lease.stuck_at = self._place_of(lease, overdue[0], scopes)

    def _place_of(self, lease: Lease, limit: Limit, scopes: list[Scope]) -> str | None:
        """It also notes the model and the peer, which takes the same look at the run's workers."""
        run, lease.model, lease.peer = lease.run, None, None
        if limit.kind == "repeats" and run.limits.repeated is not None:
            return run.limits.repeated.place
        scope, blocker = limits.stalled_scope(limit.scope, scopes), self._blocker(lease)
        if blocker and (place := users_place(blocker.frames, run.block.package)):
            stuck: Worker | None = blocker
            workers = [blocker]
        else:
            workers = self._census.workers_of(scope.run)
            stuck = stuck_worker(scope.run, scope, workers)
            place = place_in(scope.run, stuck)
        lease.model, lease.peer = model_of(scope), peer_of(scope, stuck, workers)
        return place

    def _blocker(self, lease: Lease) -> Worker | None:
        """The task that blocks the loop need not be one that the session waits for."""
        if lease.loop is None or not lease.loop.is_blocked_by(lease.run):
            return None
        return self._census.thread(lease.loop.thread)

    def _file(self, lease: Lease, scopes: list[Scope], deadline_ms: int | None, now: float) -> None:
        run = lease.run
        status, step = limits.status_and_step(run, scopes)
        outline = (
            status,
            step,
            lease.stall,
            *lease.overdue,
            run.diagnostics.phase,
            run.diagnostics.unmet,
            run.is_observed,
        )
        is_nearer = deadline_ms is not None and (
            lease.deadline_ms is None or deadline_ms < lease.deadline_ms
        )
        if outline != lease.outline:
            self._outbox.is_urgent |= bool(lease.overdue or run.stop or not lease.record)
            lease.record = record_of(lease, scopes, status, step, now)
            lease.outline = outline
            self._outbox.file(run.number, deadline_ms, lease.record, bool(lease.overdue))
        elif deadline_ms != lease.deadline_ms and not lease.overdue:
            self._outbox.renew(run.number, deadline_ms)
        self._outbox.is_urgent |= is_nearer
        lease.deadline_ms = deadline_ms
