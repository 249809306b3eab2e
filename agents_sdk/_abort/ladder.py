"""Stops a marked run by the gentlest means that works, and keeps at it until the work has ended."""

import asyncio
from dataclasses import dataclass
from types import FrameType
from typing import cast

from agents_sdk._abort import inject, main_thread
from agents_sdk._abort.cancel import Canceller
from agents_sdk._abort.places import may_interrupt, takes_lock
from agents_sdk._abort.release import Releaser
from agents_sdk._abort.stop import Stop
from agents_sdk._abort.unblock import unblock
from agents_sdk._errands import Errands
from agents_sdk._inspect import frames, tasks
from agents_sdk._inspect.census import Census, Worker, jobs_awaited
from agents_sdk._state import Run, Scope, Strand, Task

# A thread that has stood at one instruction for this long is taken to be blocked there.
_PARKED_SECONDS = 0.02
# A loop that has not run our callback for this long is blocked, not just busy.
_LOOP_PATIENCE_SECONDS = 0.04
# A signal frees most calls at once, so only one that resists has its socket or child ended.
_SIGNAL_PATIENCE_SECONDS = 0.25
_UNBLOCK_EVERY_SECONDS = 0.25


@dataclass
class _Sighting:
    top: FrameType
    instruction: int
    since: float
    unblock_at: float = 0.0


class Ladder:
    def __init__(
        self, run: Run, stop: Stop, census: Census, errands: Errands, interrupt: bool
    ) -> None:
        self._run = run
        self._stop = stop
        self._census = census
        self._errands = errands
        self._may_interrupt = interrupt
        self._releaser = Releaser(run, stop, errands)
        self._cancellers: dict[Task, Canceller] = {}
        self._sightings: dict[int, _Sighting] = {}
        self._blockers: dict[int, Task] = {}
        self._began = run.clock()
        self._survey_at = self._began
        self.threads: list[Worker] = []
        self.finished = False

    def climb(self, now: float) -> float:
        """Takes the next steps, and returns when to come back."""
        run, stop = self._run, self._stop
        was_closed = run.closed
        if now >= self._survey_at and not was_closed:
            # Cancelling an await cuts the only link from the task to its job in a pool.
            stop.jobs |= jobs_awaited(self._census.workers_of(run), run)
            self._survey_at = now if run.shields else now + stop.cleanup
        self.threads = self._census.threads_of(run, stop.jobs)
        stop.job_by_thread = {
            cast(int, each.strand): each.job.future
            for each in self.threads
            if each.job and each.job.future in stop.jobs
        }
        released = False
        if not run.shields:
            for thread in self.threads:
                self._stop_thread(thread, now)
            if not run.closed and (task := self._task_in_block()):
                self._stop_task(task, run.thread, now, inside_block=True)
            # Releasing a socket makes its read return, so the abort must be armed by then.
            if now >= self._began + 2 * _PARKED_SECONDS or all(map(self._was_told, self.threads)):
                released = self._releaser.advance(now)
        if was_closed and released and not stop.released.done():
            stop.released.set_result(None)
        self.finished = was_closed and released and not self.threads
        age = now - self._began
        soonest = 0.002 if self.threads or self._blockers else _LOOP_PATIENCE_SECONDS
        return now + max(soonest, min(age / 8, 0.05 if age < stop.grace else 0.2))

    def abandon(self) -> None:
        main_thread.withdraw(self._stop)
        if not self._stop.released.done():
            self._stop.released.set_result(None)

    def _was_told(self, thread: Worker) -> bool:
        return not self._may_interrupt or (thread.inner_task or thread.strand) in self._stop.told

    def _task_in_block(self) -> Task | None:
        run = self._run
        if run.task is None or run.generator is None:
            return run.task
        if run.suspended:
            return None
        # Each item of a generator may be fetched by another task.
        for task in (run.task, *tasks.known_tasks(run.task.get_loop())):
            if not task.done() and run.generator in self._census.task_worker(task).frames:
                return task
        return None

    def _stop_thread(self, thread: Worker, now: float) -> None:
        if thread.inner_task is not None:
            self._stop_task(thread.inner_task, cast(int, thread.strand), now, inside_block=False)
            return
        scope = thread.scope
        is_own_block = scope.strand == thread.strand and (scope.guest or scope.kind == "session")
        self._interrupt(thread, thread.strand, scope if is_own_block else None, now)

    def _stop_task(self, task: Task, ident: int, now: float, inside_block: bool) -> None:
        run = self._run
        if task not in self._cancellers:
            self._cancellers = {t: c for t, c in self._cancellers.items() if not t.done()}
            self._cancellers[task] = Canceller(run, self._stop)
        canceller = self._cancellers[task]
        canceller.ask(task, now, inside_block)
        asked_at, seen_before = canceller.asked_at, self._blockers.pop(ident, None)
        blocker = asyncio.current_task(task.get_loop())
        if asked_at is None or blocker is None:
            return
        if blocker is not task and (run.generator or tasks.scope_of(blocker).run is not run):
            return
        self._blockers[ident] = blocker
        thread = self._census.threads.get().get(ident)
        if blocker is not seen_before or now - asked_at < _LOOP_PATIENCE_SECONDS or thread is None:
            return
        entry = run.generator or next(iter(frames.await_chain(blocker)), None)
        if entry in thread.frames:
            self._interrupt(thread, blocker, run.root if inside_block else None, now)

    def _interrupt(self, thread: Worker, strand: Strand, block: Scope | None, now: float) -> None:
        if not self._may_interrupt or not thread.frames:
            return
        run, stop, ident, top = self._run, self._stop, cast(int, thread.strand), thread.frames[-1]
        seen = self._sightings.get(ident)
        if seen is None or seen.top is not top or seen.instruction != thread.instruction:
            seen = self._sightings[ident] = _Sighting(top, thread.instruction, now)
        parked = now - seen.since >= _PARKED_SECONDS

        if ident in inject.armed and (parked or not stop.due(strand, now)):
            # The time to clean up counts from when the exception lands.
            stop.told[strand] = now
            if parked:
                self._unblock(thread, seen, now)
        elif not stop.due(strand, now):
            seen.since = now
        elif main_thread.can_signal(ident):
            main_thread.interrupt(ident, run, stop, strand, top if parked else None)
            if now - seen.since >= _SIGNAL_PATIENCE_SECONDS and may_interrupt(top, parked):
                self._unblock(thread, seen, now)
        elif may_interrupt(top, parked) and not takes_lock(top):
            if thread.job and (future := thread.job.future):
                # Or the exception could land in the pool's own handler, and kill its thread.
                future.set_exception = inject.gated(future.set_exception)  # type: ignore[method-assign]
            inject.arm(thread, run, stop, strand, block)

    def _unblock(self, thread: Worker, seen: _Sighting, now: float) -> None:
        if now >= seen.unblock_at:
            ended = unblock(thread, self._errands, self._stop.cleanup)
            seen.unblock_at = now + (self._stop.cleanup if ended else _UNBLOCK_EVERY_SECONDS)
