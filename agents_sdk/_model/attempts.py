"""Attempts: under `recover`, each step that can be stopped alone has a private run of its own.

The work that the step starts is recorded there too, so the ladder can stop just that.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from agents_sdk._errors import StepStalled
from agents_sdk._model.abort import Stop
from agents_sdk._model.generators import forget
from agents_sdk._model.run import Run, Scope


@dataclass(eq=False, kw_only=True)
class StepStop(Stop):
    """Stops one attempt, and leaves its session alone."""

    for_session: Stop
    """What takes its place if the step cannot be stopped."""
    settled: Future[bool] = field(default_factory=Future)
    """True once the step and its work have stopped, and False once the session is lost."""
    resume: Callable[[], None] | None = None
    """Set while the block's task has been cancelled, but is kept waiting until its work stops."""
    _verdict: dict[None, object] = field(default_factory=dict)

    def error(self, session_id: str) -> StepStalled:  # type: ignore[override]
        return StepStalled(session_id, self.reason, self.step, self.stuck_at, self.incident_id)

    def is_first_to_settle(self) -> bool:
        """The keeper and the step's exit race here."""
        return self._verdict.setdefault(None, mine := object()) is mine


class Attempt(Run):
    """No keeper knows it by number. It lasts for one try at `scope`'s work."""

    __slots__ = ("around", "can_recover", "exit_can_wait", "is_users", "scope")

    def __init__(self, scope: Scope, can_recover: Callable[[], bool], exit_can_wait: bool) -> None:
        super().__init__(scope.run.holder, scope.run.options, "attempt")
        self.scope = scope
        self.around: Attempt | None = scope.attempt  # type: ignore[assignment]
        """A model's call has one, and within it each of its HTTP requests."""
        self.can_recover = can_recover
        """The keeper calls it too, so it runs no code of the user's."""
        self.exit_can_wait = exit_can_wait
        """Not that of a plain `with` block in a task."""
        self.is_users = not scope.is_call

    def has_inside(self, scope: Scope) -> bool:
        return _encloses(self.scope, scope)

    def has_as_own(self, scope: Scope) -> bool:
        """No scope names an attempt as its run."""
        return self.has_inside(scope)

    def may_be_in_shield(self) -> bool:
        """It began under one that is still up. Nothing tells whether that is only a sibling's."""
        shields = filter(None, list(self.scope.run.abort.shields.values()))
        return any(at <= self.root.began and _encloses(over, self.scope) for over, at in shields)

    def steps(self) -> list[Scope]:
        inside = (each for each in self.scope.run.steps() if each is not self.scope)
        return list(filter(self.has_inside, inside))

    def sessions(self) -> list[Run]:
        return [each for each in self.scope.run.children() if self.has_inside(each.root)]

    def mark_urgent(self) -> None:
        self.scope.run.mark_urgent()

    def save(self, stop: StepStop) -> None:
        """From the keeper or the step's exit, once all of it has stopped."""
        if not stop.is_first_to_settle():
            return
        # An interruption may have skipped their exits, and they would be taken for a new stall.
        for step in self.steps():
            step.abandon()
            if step.in_generator is not None:
                forget(step, step.in_generator)
        self.scope.last, self.scope.timeout = self.clock(), math.inf
        self.scope.between_attempts_since = self.scope.last  # type: ignore[misc]
        stop.settled.set_result(True)

    def lose(self, stop: StepStop) -> None:
        """From the keeper or the block's thread. It aborts the session, if that is still open."""
        if stop.is_first_to_settle():
            self.scope.run.request_abort(stop.for_session)
            stop.settled.set_result(False)
            self.call_keeper()


def _encloses(outer: Scope, scope: Scope) -> bool:
    while scope is not outer and scope.parent is not scope:
        scope = scope.parent
    return scope is outer


def has_recoveries_left(run: Run) -> bool:
    is_live = run.stop is None and not run.closed
    return run.abort.recoveries < run.options.recover and is_live


def attempts_around(scope: Scope) -> Iterator[Attempt]:
    """Those that are open, innermost first, out through its parent sessions."""
    while True:
        attempt: Attempt | None = scope.attempt  # type: ignore[assignment]
        while attempt is not None:
            yield attempt
            attempt = attempt.around
        if scope.parent is scope:
            return
        scope = scope.parent


def stop_of(scope: Scope) -> Stop | None:
    """The abort of its session, or the stop of a step that it is in."""
    run = scope.run
    stopped = (each.stop for each in run.abort.stopping if each.has_inside(scope))
    return run.stop or next(filter(None, stopped), None)
