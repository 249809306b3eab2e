"""The first try at a run that is one parked task and nothing else, as most in an outage are.

One cancel usually ends it, before a `Ladder` is worth making.
"""

from agents_sdk._abort.cancel import Canceller
from agents_sdk._abort.ladder import LOOP_PATIENCE_SECONDS, Ladder
from agents_sdk._inspect.census import Census, lone_task
from agents_sdk._inspect.claims import Claims
from agents_sdk._inspect.waiting import may_await_task
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Task
from agents_sdk._runtime.futures import waiter_of


def task_to_cancel(run: Run, census: Census) -> Task | None:
    """Ask before the abort is requested."""
    task = lone_task(run) if _has_only_its_block(run) else None
    if task is None or waiter_of(task) is None or may_await_task(census.task_worker(task)):
        return None
    return task


def _has_only_its_block(run: Run) -> bool:
    abort, owned = run.abort, run.owned
    has_work = owned.tasks or owned.work or owned.waited_for
    return not (has_work or abort.releases or abort.shields or abort.stopping or run.limits.client)


class LoneCancel:
    """The keeper wakes the loop, once for a batch of these."""

    __slots__ = ("_canceller", "_run", "began", "stop")

    def __init__(self, run: Run, stop: Stop, task: Task, census: Census, now: float) -> None:
        self._run, self.stop, self.began = run, stop, now
        stop.older_tasks = (id(task),)
        self._canceller = Canceller(run, stop, Claims(run, census))
        self._canceller.ask(task, now, inside_block=True, wake=False)
        stop.has_cancelled_block = True

    @property
    def has_sufficed(self) -> bool:
        run = self._run
        return run.closed and not run.scopes and _has_only_its_block(run)

    def wait_until(self, now: float) -> float | None:
        """None once a ladder must take over."""
        until = self.began + LOOP_PATIENCE_SECONDS
        is_alone = _has_only_its_block(self._run) and lone_task(self._run)
        return until if now < until and is_alone else None

    def hand_over(self, ladder: Ladder) -> Ladder:
        ladder.go_on_from(self._canceller, self.began)
        return ladder
