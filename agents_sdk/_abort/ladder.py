"""Stops a marked run by the gentlest means that works, and keeps at it until the work has ended."""

import asyncio
from dataclasses import dataclass
from types import FrameType
from typing import cast

from agents_sdk._abort import inject, main_thread, neighbours
from agents_sdk._abort.cancel import Canceller
from agents_sdk._abort.crew import Crew
from agents_sdk._abort.places import may_interrupt, takes_lock
from agents_sdk._abort.release import Releaser
from agents_sdk._abort.stop import Stop
from agents_sdk._abort.unblock import fails_when_ended, unblock
from agents_sdk._errands import Errands
from agents_sdk._inspect import frames, tasks
from agents_sdk._inspect.census import Census, Worker
from agents_sdk._state import Run, Scope, Strand, Task

# An armed exception that has not landed in this time is waiting for a call to return.
_LANDING_SECONDS = 0.02
# A thread that stands at one instruction for this long is blocked, not just waiting for the GIL.
_PARKED_SECONDS = 0.25
# A loop that has not run our callback for this long is blocked, not just busy.
_LOOP_PATIENCE_SECONDS = 0.04
_UNBLOCK_EVERY_SECONDS = 0.25


@dataclass
class _Sighting:
    top: FrameType
    instruction: int
    since: float
    unblock_at: float = 0.0
    will_fail: bool = False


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
        self._inner_tasks: dict[Strand, Task] = {}
        self._began = run.clock()
        self._crew = Crew(run, census, stop.cleanup)
        self.threads: list[Worker] = []
        self.finished = False

    def climb(self, now: float) -> float:
        """Takes the next steps, and returns when to come back."""
        run, stop = self._run, self._stop
        was_closed = run.closed
        self.threads = self._crew.threads(now)
        stop.threads = {
            each.strand: each.job.future if each.job and not _own_block(each) else None
            for each in self.threads
        }
        released = False
        unwinding = [*self._crew.unwinding(), *self._crew.background()] if was_closed else []
        if not run.shields:
            for each in unwinding:
                if each.cancelling():
                    stop.told.setdefault(each, now)
                self._stop_task(each, run.thread, now, inside_block=False)
            for thread in self.threads:
                self._stop_thread(thread, now)
            if task := self._census.task_in_block(run):
                self._stop_task(task, run.thread, now, inside_block=True)
            # Releasing a socket makes its read return, so the abort must be armed by then.
            if now >= self._began + 2 * _LANDING_SECONDS or all(map(self._was_told, self.threads)):
                released = self._releaser.advance(now)
        if was_closed and released and not stop.released.done():
            stop.released.set_result(None)
        is_quiet = not self.threads and not unwinding and self._crew.is_certain
        self.finished = was_closed and released and is_quiet
        age = now - self._began
        is_hurried = self.threads or self._blockers or not self._crew.is_certain
        soonest = 0.002 if is_hurried else _LOOP_PATIENCE_SECONDS
        return now + max(soonest, min(age / 8, 0.05 if age < stop.grace else 0.2))

    def abandon(self) -> None:
        main_thread.withdraw(self._stop)
        self._stop.threads = {}
        if not self._stop.released.done():
            self._stop.released.set_result(None)

    def _was_told(self, thread: Worker) -> bool:
        strands = thread.strand, self._inner_tasks.get(thread.strand)
        return not self._may_interrupt or any(each in self._stop.told for each in strands)

    def _stop_thread(self, thread: Worker, now: float) -> None:
        if thread.inner_task is not None:
            # After its main task, `asyncio.run` cleans up in other tasks, which get time for that.
            before = self._inner_tasks.setdefault(thread.strand, thread.inner_task)
            if before is thread.inner_task or self._stop.due(before, now):
                task = self._inner_tasks[thread.strand] = thread.inner_task
                self._stop_task(task, cast(int, thread.strand), now, inside_block=False)
            return
        cancelled = self._inner_tasks.get(thread.strand)
        # That cancel is now unwinding the thread, whose clean-up includes closing the loop.
        if cancelled is None or self._stop.due(cancelled, now):
            self._interrupt(thread, thread.strand, _own_block(thread), now)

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
        still = now - seen.since
        parked = still >= _PARKED_SECONDS

        if ident in inject.armed and (still >= _LANDING_SECONDS or not stop.due(strand, now)):
            # The time to clean up counts from when the exception lands.
            stop.told[strand] = now
            if still >= _LANDING_SECONDS:
                neighbours.pass_wake_up_on(thread)
                self._unblock(thread, seen, now)
        elif not stop.due(strand, now):
            seen.since = now
        elif main_thread.can_signal(ident):
            main_thread.interrupt(ident, run, stop, strand, top if parked else None)
            # A signal frees most calls at once. One that resists has its socket or child ended.
            if still >= 2 * _PARKED_SECONDS and may_interrupt(top, parked):
                self._unblock(thread, seen, now)
        elif may_interrupt(top, parked) and not takes_lock(top):
            is_gated = strand in (ident, run.task) if block else thread.job and thread.job.future
            seen.will_fail |= not is_gated and fails_when_ended(thread)
            if seen.will_fail:
                # Its own error will unwind it. Ours would land in whatever handles that one.
                self._unblock(thread, seen, now)
                return
            # Ours would land as the next `__exit__` or `release` starts, and skip it. So the
            # call's own error goes first, and ours follows only if that is swallowed.
            is_first = strand not in stop.told
            if is_first and fails_when_ended(thread) and self._unblock(thread, seen, now):
                stop.told[strand] = now
                return
            neighbours.protect_pool(thread, run, stop)
            if inject.arm(thread, run, stop, strand, block):
                neighbours.pass_wake_up_on(thread)

    def _unblock(self, thread: Worker, seen: _Sighting, now: float) -> bool:
        if now < seen.unblock_at:
            return False
        ended = unblock(thread, self._errands, self._stop.cleanup)
        seen.unblock_at = now + (self._stop.cleanup if ended else _UNBLOCK_EVERY_SECONDS)
        return ended


def _own_block(thread: Worker) -> Scope | None:
    """The block whose end also ends the thread's work for the run, though its job may go on."""
    scope = thread.scope
    is_generators = scope.run.generator in thread.frames
    is_opener = scope.strand == thread.strand or is_generators
    return scope if is_opener and (scope.guest or scope.kind == "session") else None
