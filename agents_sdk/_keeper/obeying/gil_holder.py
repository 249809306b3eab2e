"""Finds the session whose own code holds the GIL in the main thread, and takes its credit away."""

import math
import threading

from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.obeying.incidents import Incidents
from agents_sdk._model.run import NOWHERE, Holder, Run, Scope, current, enclosing
from agents_sdk._model.strands import running_task


class GilHolder:
    def __init__(self, holder: Holder, incidents: Incidents) -> None:
        self._holder = holder
        self._incidents = incidents
        self._seen: Scope = NOWHERE
        self._blamed: dict[Run, float] = {}

    def look(self, may_blame: bool) -> Run | None:
        """Called in the main thread, by the signal's handler. Returns the run that it is in."""
        before, scope = enclosing(self._seen), enclosing(current.get())
        run, task = scope.run, running_task()
        # A plain callback has the context of whoever scheduled it, but may serve anyone.
        if run.holder is not self._holder or (run.block.task is not None and task is None):
            self._seen = NOWHERE
            return None
        self._seen = scope
        # If the loop has moved on to another task since the look, that one is a bystander.
        if may_blame and (run is before.run or run.block.task is None):
            now = run.clock()
            for each, deadline in _own_limits(scope).items():
                if deadline <= now:
                    self._blamed[each] = now
                    each.limits.blame_for_freeze(True)
                    each.call_keeper()
        return run

    def awaits_verdict(self, run: Run) -> bool:
        return any(
            each.limits.froze_process and not self._is_spared(each) for each in run.lineage()
        )

    def forgive(self) -> None:
        """A run that has moved on earns credit for pauses again."""
        for run, since in list(self._blamed.items()):
            if run.closed or run.progress_at() > since:
                run.limits.blame_for_freeze(False)
                del self._blamed[run]

    def suspects(self, runs: list[Run]) -> tuple[float | None, tuple[int, ...]]:
        """When an interrupt could free the main thread, and the runs that it would be for."""
        scope = enclosing(self._seen)
        if scope is NOWHERE:
            main = threading.main_thread().ident
            plain = [run for run in runs if run.block.thread == main and run.block.task is None]
            scope = next((run.root for run in reversed(plain) if not run.suspended), NOWHERE)
        if scope is NOWHERE:
            return None, ()
        deadlines = _own_limits(scope)
        nearest = min(
            math.inf if run.abort.shields or self._is_spared(run) else 0.0 if run.stop else deadline
            for run, deadline in deadlines.items()
        )
        return None if nearest == math.inf else nearest, tuple(run.number for run in deadlines)

    def _is_spared(self, run: Run) -> bool:
        """Whether its stall has been judged already, and is only observed."""
        case = self._incidents._cases.get(run.number)
        incidents = list(case.incidents.values()) if case else []
        return run.stop is None and any(
            each.is_observed and each.stall is not None for each in incidents
        )


def _own_limits(scope: Scope) -> dict[Run, float]:
    """For each run around `scope`, the nearest limit on the code in it, with no credit."""
    run = scope.run
    inside = (
        limit.deadline
        for limit in limits.limits_of(run, list(run.scopes))
        if limits.is_under(limit.scope, scope)
    )
    deadlines = {run: min(inside, default=math.inf)}
    while scope.parent is not scope:
        scope = scope.parent
        if not scope.closed:
            cap = scope.began + scope.timeout
            deadlines[scope.run] = min(deadlines.get(scope.run, math.inf), cap)
    return deadlines
