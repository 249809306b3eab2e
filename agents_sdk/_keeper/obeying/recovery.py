"""Answers a verdict by stopping only the stalled step, in a session that has `recover` left."""

import math

from agents_sdk._abort.ladder import Ladder
from agents_sdk._inspect.census import Census
from agents_sdk._keeper.measuring.leases import Lease
from agents_sdk._model.abort import Account, Stop
from agents_sdk._model.attempts import Attempt, StepStop, attempts_around, has_recoveries_left
from agents_sdk._model.run import Run

# So long may a `StepStalled` take to end the session, and still be reported in the same incident.
_HANDLING_SECONDS = 0.5
_ENDING_SECONDS = 0.5


def attempt_to_stop(lease: Lease, condition: str | None, census: Census) -> Attempt | None:
    """The innermost that can recover from this stall. None if the whole session must go."""
    run, limit = lease.run, lease.overdue.get(condition or "")
    if limit is None or not has_recoveries_left(run) or not run.is_in_block:
        return None
    if any(each.kind in ("session", "repeats") for each in lease.overdue.values()):
        return None
    own = (each for each in attempts_around(limit.scope) if each.scope.run is run)
    return next((each for each in own if each.can_recover() and _is_running(each, census)), None)


def is_ending(lease: Lease, condition: str | None, found: Attempt | None, now: float) -> bool:
    """Whether the stalled step is on its way out, or in. It has no attempt then, and that is no
    reason to stop the step around it, or the session. `found` is from `attempt_to_stop`."""
    limit = lease.overdue.get(condition or "") if lease.run.options.recover else None
    if limit is None or limit.scope is lease.run.root or (found and found.scope is limit.scope):
        return False
    return limit.scope.closed or now < limit.scope.between_attempts_since + _ENDING_SECONDS


def _is_running(attempt: Attempt, census: Census) -> bool:
    """Not parked at a `yield`, nor entered by hand from a function that has since returned."""
    if attempt.closed or attempt.suspended:
        return False
    if attempt.block.generator is not None:
        return True
    if (task := attempt.block.task) is not None:
        return not task.done()
    thread = census.thread(attempt.block.thread)
    return thread is not None and attempt.root.frame in thread.frames


def step_stop(for_session: Stop) -> StepStop:
    for_session.account = Account("")
    return StepStop(
        for_session.reason,
        for_session.step,
        for_session.stuck_at,
        for_session.incident_id,
        for_session.grace,
        for_session=for_session,
    )


class Recovery:
    def __init__(self, attempt: Attempt, stop: StepStop, ladder: Ladder, now: float) -> None:
        self.attempt = attempt
        self.stop = stop
        self.ladder = ladder
        self.children: set[Run] = set()
        """The sessions that were opened in the step, and are aborted with it."""
        self._run = run = attempt.scope.run
        self._fail_at = now + stop.grace
        self._report_at = math.inf
        self.number = run.begin_recovery(attempt)

    @property
    def is_saved(self) -> bool:
        return self.stop.settled.done() and self.stop.settled.result()

    @property
    def is_lost(self) -> bool:
        return self.stop.settled.done() and not self.stop.settled.result()

    def advance(self, now: float) -> float | None:
        """Returns when to come back, or None once the outcome can be reported."""
        if self._report_at == math.inf:
            again_at = self.ladder.climb(now)
            self.children = {each for each in self.children if each.number in each.holder.runs}
            if not (self.ladder.finished and not self.children):
                if now < self._fail_at:
                    return min(again_at, self._fail_at)
                self.attempt.lose(self.stop)
            self.attempt.save(self.stop)
            self._let_go()
            is_handled = self.is_lost or not self.attempt.is_users
            self._report_at = now + (0.0 if is_handled else _HANDLING_SECONDS)
        return self._report_at if now < self._report_at and not self._run.closed else None

    def give_up(self) -> None:
        """The session has been aborted, or the watchdog is closing."""
        self.attempt.lose(self.stop)
        self._let_go()

    def _let_go(self) -> None:
        self.ladder.abandon()
        self._run.abort.end_recovery(self.attempt)
        self._run.mark_urgent()
