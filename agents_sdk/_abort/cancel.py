"""Stops a task by cancelling it from its own loop, where it is certainly suspended."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from agents_sdk._inspect.claims import Claims
from agents_sdk._model.abort import CANCEL_MESSAGE, Stop
from agents_sdk._model.attempts import Attempt, StepStop
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Task
from agents_sdk._model.work import Job
from agents_sdk._runtime import futures
from agents_sdk._runtime.frames import await_chain
from agents_sdk._util.loop_calls import call_on

_AWAITS_MAX = 100
_HOLD_TRIES = 3
# A cancel passes from one future's callbacks to the next, and each takes a turn of the loop.
_SPREAD_TURNS = 5


class Canceller:
    __slots__ = ("_run", "_stop", "_turns_left", "asked_at", "claims")

    def __init__(self, run: Run, stop: Stop, claims: Claims) -> None:
        self.claims = claims
        self._run = run
        self._stop = stop
        self.asked_at: float | None = None
        """Set while the loop has yet to run our callback."""
        self._turns_left = 0

    def is_spreading(self, task: Task, now: float) -> bool:
        """Whether callbacks that a step's cancel set off have yet to run. They may start tasks."""
        is_queued = self._turns_left > 0 and task.get_loop().is_running()
        return is_queued and not self._stop.due(task, now)

    def ask(self, task: Task, now: float, inside_block: bool, wake: bool = True) -> None:
        if self.asked_at is not None or not self._stop.due(task, now):
            return
        self.asked_at = now
        try:
            call_on(task.get_loop(), partial(self._cancel, task, inside_block), wake)
        except RuntimeError:  # The loop is closed, and the task will never run again.
            self.asked_at = None

    def _cancel(self, task: Task, inside_block: bool, tries: int = _HOLD_TRIES) -> None:
        run, stop = self._run, self._stop
        self.asked_at = None
        now = run.clock()
        if run.abort.shields or not stop.due(task, now) or task.done():
            return
        if inside_block and not (run.is_in_block and self._is_in_block(task)):
            return
        before = task.cancelling()
        if not inside_block and before and task not in stop.told:
            stop.told[task] = now  # Whoever awaited it has passed the cancel on.
            return
        holds = inside_block and isinstance(run, Attempt) and not run.exit_can_wait
        if holds and isinstance(stop, StepStop) and stop.resume is not None:
            return
        if holds and tries and not futures.can_hold(task):
            task.get_loop().call_soon(self._cancel, task, inside_block, tries - 1)
            return
        alone, resume, wake = self._awaits_shared_work(task), None, None
        if isinstance(run, Attempt):
            self._count_turns(task.get_loop(), _SPREAD_TURNS)
        if holds or alone:
            resume = futures.cancel_and_hold(task, CANCEL_MESSAGE, alone)
        else:
            wake = futures.cancel_and_wake(task, CANCEL_MESSAGE)
        stop.told[task] = now
        stop.cancelling_before.setdefault(task, before)
        stop.cancels[task] = stop.cancels.get(task, 0) + 1
        if wake is not None:
            wake()
        if resume is None:
            return
        if holds and isinstance(stop, StepStop) and not stop.settled.done():
            self._hold(task, stop, resume)
        else:
            resume()

    def _count_turns(self, loop: asyncio.AbstractEventLoop, left: int) -> None:
        self._turns_left = left
        if left:
            loop.call_soon(self._count_turns, loop, left - 1)
        else:
            self._run.call_keeper()

    def _hold(self, task: Task, stop: StepStop, resume: Callable[[], None]) -> None:
        """A plain `with` block cannot wait at its exit, so its task waits before it unwinds."""
        loop = task.get_loop()

        def go_on() -> None:
            timer.cancel()
            stop.resume = None
            stop.told[task] = self._run.clock()
            resume()

        def ask_loop() -> None:
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(go_on)

        # Some work ends only by the block's own clean-up.
        timer = loop.call_later(2 * stop.cleanup, go_on)
        stop.resume = ask_loop
        self._run.call_keeper()

    def _awaits_shared_work(self, task: Task, depth: int = _AWAITS_MAX) -> bool:
        """asyncio would pass the cancel on to it."""
        waiter, claims = futures.waiter_of(task), self.claims
        if waiter is None or not depth or futures.has_one_awaiter(waiter):
            return False
        jobs = {each.future for each in list(claims.own) if isinstance(each, Job)}
        for each in futures.cancelled_with(waiter):
            if isinstance(each, asyncio.Task):
                is_shared = not claims.is_own(each) or self._awaits_shared_work(each, depth - 1)
            elif isinstance(each, asyncio.Future):
                is_shared = claims.is_awaited_elsewhere(each)
            else:
                is_shared = each not in jobs
            if is_shared:
                return True
        return False

    def _is_in_block(self, task: Task) -> bool:
        generator = self._run.block.generator
        return generator is None or generator in await_chain(task)
