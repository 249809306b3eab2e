"""Holds back the end of a run's work until whoever waits for it has the abort.

That end makes the wait return, and the waiter would carry on as if the work had succeeded.
"""

import math
from collections.abc import Collection, Mapping

from agents_sdk._abort.threads import LANDING_SECONDS
from agents_sdk._inspect.claims import Claims
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.abort import Stop
from agents_sdk._model.strands import Strand, Task
from agents_sdk._model.work import Started, Work
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._util.callback_threads import rest

# Of the grace. Work is ended by then anyway, since nothing else may free its waiter.
_HOLD_SHARE = 0.25
_LOOK_SECONDS = 0.002


class Order:
    def __init__(self, stop: Stop, claims: Claims, may_interrupt: bool) -> None:
        self._stop = stop
        self._claims = claims
        self._may_interrupt = may_interrupt
        self.chance_at = -math.inf
        """When running code was last seen that had no abort yet, but might soon be given it."""
        self._waited = math.inf
        self._untold: set[Strand] = set()
        self._is_block_untold = self._has_time = False

    def look(
        self,
        threads: Collection[Worker],
        inner_tasks: Mapping[Strand, Task],
        blockers: Collection[Task],
        began: float,
        now: float,
    ) -> None:
        """Notes who still lacks the abort. `blockers` are the tasks that block their loops."""
        stop, told = self._stop, self._stop.told
        latest = began + stop.grace * _HOLD_SHARE
        since = min(max(began, self.chance_at), latest)
        self._waited = now - since if threads or blockers else math.inf
        self._untold = set()
        if self._may_interrupt and self._waited < 2 * LANDING_SECONDS:
            strands = (each.strand for each in threads if inner_tasks.get(each.strand) not in told)
            self._untold = {each for each in (*strands, *blockers) if each not in told}
        working = (each.strand for each in threads if not each.block)
        self._is_block_untold = bool(self._untold and self._untold.difference(working))
        self._has_time = now < latest

    def may_stop(self, started: Started) -> bool:
        # A block may wait for a job in ways that leave no trace, as by shutting its pool down.
        if self._is_block_untold and isinstance(started, Work):
            return False
        return self._claims.own.get(started) not in self._untold

    @property
    def may_release(self) -> bool:
        return not (self._untold or self._is_task_untold())

    @property
    def may_end_children(self) -> bool:
        """A thread that writes to a child is freed first, or it would get an error as well."""
        return self._waited >= 4 * LANDING_SECONDS and not self._is_task_untold()

    def _is_task_untold(self) -> bool:
        stop, told = self._stop, self._stop.told
        return self._has_time and any(
            not (isinstance(each, Work) or each.done() or each in told or stop.is_clean_up(each))
            for each, waiter in list(self._claims.own.items())
            if waiter is not None
        )


def wait_to_end(work: Work) -> None:
    """In the thread of work that has got the abort, perhaps sooner than its waiter."""
    for run in work.runs if work.kind != "greenlet" else ():
        if (stop := run.stop) is not None and stop.holds_work:
            stop.told.setdefault(running_thread(), run.clock())
            run.call_keeper()
            for _ in range(int(stop.grace * _HOLD_SHARE / _LOOK_SECONDS)):
                if not stop.holds_work:
                    break
                rest(_LOOK_SECONDS)
