"""Stops a marked run's block and its own work, and keeps at it until all of that has ended."""

import asyncio
import logging
import math
from collections.abc import Callable
from typing import cast

from agents_sdk._abort import main_thread, process_jobs
from agents_sdk._abort.at_progress import take_abort, take_abort_or_read
from agents_sdk._abort.cancel import Canceller
from agents_sdk._abort.children import ProcessTree
from agents_sdk._abort.order import Order
from agents_sdk._abort.parked import ParkedGenerator
from agents_sdk._abort.release import Releaser
from agents_sdk._abort.threads import ThreadStopper, note_if_unwinding
from agents_sdk._inspect import tasks
from agents_sdk._inspect.census import Census
from agents_sdk._inspect.claims import Claims
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.abort import Stop
from agents_sdk._model.attempts import Attempt, StepStop
from agents_sdk._model.run import Run, Scope
from agents_sdk._model.strands import Strand, Task
from agents_sdk._model.work import Child, Job, Started, Work, tasks_of
from agents_sdk._runtime import frames
from agents_sdk._runtime.tasks import thread_of
from agents_sdk._util.callback_threads import CallbackThreads

# A loop that has not run our callback for this long is blocked, not just busy.
LOOP_PATIENCE_SECONDS = 0.04
# A task's waiter has this long to pass the abort on in its own way.
_PASS_ON_SECONDS = 0.1
_SURVEY_EVERY_SECONDS = 0.25
_SIGNAL_EVERY_SECONDS = 0.25


class Ladder:
    """Cancels or interrupts a run's work, by ever firmer means, until it has ended.

    Make it before the abort is requested. It finds that work from what the block is waiting for,
    and the abort ends that wait.
    """

    def __init__(
        self, run: Run, stop: Stop, census: Census, callbacks: CallbackThreads, interrupt: bool
    ) -> None:
        self._run = run
        self._stop = stop
        self._census = census
        self._callbacks = callbacks
        self._may_interrupt = interrupt
        self._releaser = Releaser(run, stop, callbacks)
        self._parked = ParkedGenerator(run, stop, census, callbacks)
        self._cancellers: dict[Task, Canceller] = {}
        self._stoppers: dict[Strand, ThreadStopper] = {}
        self._trees: dict[Child, ProcessTree] = {}
        self._blockers: dict[int, Task] = {}
        self._inner_tasks: dict[Strand, Task] = {}
        self._began = run.clock()
        self._survey_at = self._signal_at = -math.inf
        self._quiet_since = math.inf
        self._first_seen: dict[Started, float] = {}
        """For work that the clean-up started, which has its time."""
        self._older_tasks = tasks_of(run) if stop.older_tasks is None else []
        self._ended_before = {each for each in self._older_tasks if each.done()}
        if stop.older_tasks is None:
            stop.older_tasks = {id(run.block.task), *map(id, self._older_tasks)}
        self._phase: object = False, None
        self._has_complained = False
        self._tokens: set[str] = set()
        self.claims = Claims(run, census)
        self._order = Order(stop, self.claims, interrupt)
        stop.own = self.claims.own
        self.threads: list[Worker] = []
        self.finished = False
        self._survey(self._began)

    def climb(self, now: float) -> float:
        """Takes the next steps, and returns when to come back."""
        run, stop = self._run, self._stop
        was_closed, resume = run.closed, self._resume()
        phase = was_closed, resume
        if now >= self._survey_at or run.abort.shields or phase != self._phase:
            self._survey(now)
        if phase != self._phase:
            self._quiet_since = math.inf
        self._phase = phase
        self._find_threads()
        live = self.claims.live()
        released = False
        if run.abort.shields:
            self._began = now
        else:
            released = self._stop_all(live, now)
        if was_closed and released:
            stop.note_released()
        is_quiet = not self.threads and not live and not self._parked.is_unwinding
        if resume and released and is_quiet and not (self._has_sessions() or self._cleans_up(now)):
            resume()
        self.finished = was_closed and released and is_quiet and not self._cleans_up(now)
        if self.finished and run.owned:
            self._survey(now)
            self.finished = not self.claims.live()
        age = now - self._began
        is_hurried = self.threads or self._blockers or self._trees or (any(phase) and live)
        soonest = 0.002 if is_hurried else LOOP_PATIENCE_SECONDS
        return now + max(soonest, min(age / 8, 0.05 if age < stop.grace else 0.2))

    def _find_threads(self) -> None:
        found, stop = self._census.threads_of(self._run, with_children=True), self._stop
        if found or self.threads:
            self.threads = [each for each in found if each.block or each.work in stop.own]
            stop.threads = {each.strand for each in self.threads if each.block}

    def _stop_all(self, live: list[Started], now: float) -> bool:
        """Returns whether its releases are through, and its children gone."""
        run, order, threads, released = self._run, self._order, self.threads, False
        self._parked.cut_client(now)
        # The block first, so that it hears of the abort before it hears of its work's end.
        if task := self._census.task_in_block(run):
            self._stop_task(task, run.block.thread, now, inside_block=True)
            self._stop.has_cancelled_block = True
        if run.block.generator is not None and run.role != "attempt":
            self._parked.advance(now)
        for thread in sorted(threads, key=lambda e: e.block is not run.root) if threads else ():
            if thread.block:
                self._stop_thread(thread, now)
        if threads or live:
            self._stop_work(live, now)
        order.look(threads, self._inner_tasks, self._blockers.values(), self._began, now)
        if order.may_release:
            self._stop.holds_work = False
            released = self._releaser.advance(now)
        if not self._trees:
            return released
        if order.may_end_children:
            self._end_children(now)
        return released and all(each.is_over() for each in self._trees.values())

    def go_on_from(self, canceller: Canceller, began: float) -> None:
        """After a cancel of the block's task, which was all that the run had then."""
        assert self._run.block.task is not None
        canceller.claims, self._began = self.claims, began
        self._cancellers[self._run.block.task] = canceller

    def take_over(self, other: "Ladder") -> None:
        """From one that failed to stop a step, and has broken the waits that showed its work."""
        self.claims.own.update(dict.fromkeys(other.claims.own.keys() - self.claims.own.keys()))
        self._trees |= other._trees
        self._stop.ends_children |= bool(self._trees)

    def _resume(self) -> Callable[[], None] | None:
        return self._stop.resume if isinstance(self._stop, StepStop) else None

    def _has_sessions(self) -> bool:
        """Any that were aborted with the step, and can end while its task is held."""
        run = self._run
        inside = run.sessions() if isinstance(run, Attempt) else ()
        return any(each.stop and each.root.strand is not run.block.task for each in inside)

    def abandon(self) -> None:
        stop = self._stop
        if resume := self._resume():
            resume()
        main_thread.withdraw(stop)
        for task in (*self._older_tasks, *tasks_of(self._run)):
            (take_abort if task in self._ended_before else take_abort_or_read)(task)
        for token in self._tokens:
            process_jobs.withdraw(token)
        stop.threads = stop.own = ()
        stop.holds_work = False
        stop.note_released()

    def not_stopped(self) -> list[Started]:
        """Its own work that runs on, but for threads."""
        children = [child for child, tree in self._trees.items() if not tree.is_over()]
        others = (each for each in self.claims.live() if not getattr(each, "strand", None))
        return list(dict.fromkeys([*others, *children]))

    def _survey(self, now: float) -> None:
        self._survey_at = now + max(_SURVEY_EVERY_SECONDS, (now - self._began) / 4)
        try:
            self.claims.survey()
            for each in list(self.claims.own):
                if isinstance(each, Child) and each.pid is not None and each not in self._trees:
                    self._trees[each] = ProcessTree(each, self._census)
                    self._stop.ends_children = True
        except Exception as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        """It carries on: an error in reading or stopping one thing must not spare all the rest."""
        if not self._has_complained:
            self._has_complained = True
            message = "Session Watchdog hit an error of its own in an abort. Please report it."
            self._callbacks.log(logging.ERROR, message, error)

    def _is_due(self, started: Started, now: float) -> bool:
        if not self._stop.is_clean_up(started):
            return True
        return now >= self._first_seen.setdefault(started, now) + self._stop.cleanup

    def _cleans_up(self, now: float) -> bool:
        """A client may send its cancel from a task that nobody waits for, and that soon ends."""
        if any(each.is_spreading(task, now) for task, each in self._cancellers.items()):
            return True
        self._quiet_since = min(self._quiet_since, now)
        if not self._run.owned.tasks or now >= self._quiet_since + self._stop.cleanup:
            return False
        left = [each for each in self.claims.left() if not isinstance(each, Work)]
        if left and now < self._quiet_since + _PASS_ON_SECONDS:
            return True
        return not all(self._is_due(each, now) for each in left)

    def _stop_work(self, live: list[Started], now: float) -> None:
        order, due = self._order, [each for each in live if self._is_due(each, now)]
        # Those that are still queued, or are in another process.
        jobs = [each for each in due if isinstance(each, Job) and each.strand is None]
        self._drop([each for each in jobs if not each.is_dropped])
        order.look(self.threads, self._inner_tasks, self._blockers.values(), self._began, now)
        for thread in self.threads:
            work = None if thread.block else thread.work
            if work and self._is_due(work, now) and order.may_stop(work):
                self._stop_thread(thread, now)
        for job in jobs if now >= self._signal_at and self._may_interrupt else ():
            if job.token is not None and order.may_stop(job):
                self._signal_at = now + _SIGNAL_EVERY_SECONDS
                self._tokens.add(job.token)
                error = self._stop.error(self._run.options.id)
                process_jobs.interrupt(job.token, job.executor, error)
        for each in due:
            if isinstance(each, Work) or not order.may_stop(each):
                continue
            if self._has_waited_for_waiter(each, now):
                ident = thread_of(each.get_loop()) or self._run.block.thread
                self._stop_task(each, ident, now, inside_block=False)

    def _has_waited_for_waiter(self, task: Task, now: float) -> bool:
        if task in self._inner_tasks.values():
            return False
        waiter, told = self.claims.own[task], self._stop.told
        if task.cancelling():
            told.setdefault(task, now)
        if waiter is None or waiter in self._inner_tasks:
            return self._run.closed
        is_gone = self._run.closed and waiter == self._run.root.strand
        if is_gone or (not isinstance(waiter, int) and waiter.done()):
            return True
        return now >= told.get(waiter, self._began + self._stop.cleanup) + _PASS_ON_SECONDS

    def _drop(self, jobs: list[Job]) -> None:
        """All are marked first, since their pool goes on taking them while they are cancelled."""
        for job in jobs:
            job.is_dropped = True
        for job in jobs:
            if (future := job.future) is not None:
                # Not on this thread: a future's callbacks are the user's code.
                self._callbacks.submit(future.cancel)

    def _end_children(self, now: float) -> None:
        for child, tree in self._trees.items():
            if not tree.is_over() and self._is_due(child, now):
                tree.end(self._callbacks, self._stop.cleanup)

    def _stop_thread(self, thread: Worker, now: float) -> None:
        if thread.inner_task is not None:
            if thread.strand not in self._inner_tasks and self._is_unwinding(thread, now):
                return  # Its clean-up runs a loop, as to close a stream that it had left open.
            # After its main task, `asyncio.run` cleans up in other tasks, which get time for that.
            before = self._inner_tasks.setdefault(thread.strand, thread.inner_task)
            if before is thread.inner_task or self._stop.due(before, now):
                task = self._inner_tasks[thread.strand] = thread.inner_task
                self._stop_task(task, cast(int, thread.strand), now, inside_block=False)
            return
        cancelled = self._inner_tasks.get(thread.strand)
        # That cancel is now unwinding the thread, whose clean-up includes closing the loop.
        if cancelled is None or self._stop.due(cancelled, now):
            self._interrupt(thread, thread.strand, thread.block, now)

    def _is_unwinding(self, thread: Worker, now: float) -> bool:
        note_if_unwinding(self._stop, thread.strand, thread.thread, now)
        return not self._stop.due(thread.strand, now)

    def _stop_task(self, task: Task, ident: int, now: float, inside_block: bool) -> None:
        run = self._run
        if task not in self._cancellers:
            self._cancellers[task] = Canceller(run, self._stop, self.claims)
        canceller = self._cancellers[task]
        canceller.ask(task, now, inside_block)
        asked_at, seen_before = canceller.asked_at, self._blockers.pop(ident, None)
        blocker = asyncio.current_task(task.get_loop())
        if asked_at is None or blocker is None:
            return
        scope = tasks.scope_of(blocker)
        if blocker is not task and (run.block.generator or not run.has_inside(scope)):
            return
        self._blockers[ident] = blocker
        thread = self._census.thread(ident)
        # A child session's task is interrupted by that session's own abort.
        is_ours = blocker is task or run.has_as_own(scope)
        is_blocked = blocker is seen_before and now - asked_at >= LOOP_PATIENCE_SECONDS
        if not (is_ours and is_blocked) or thread is None:
            if self._may_interrupt and blocker not in self._stop.told:
                self._order.chance_at = now
            return
        entry = run.block.generator or next(iter(frames.await_chain(blocker)), None)
        if entry in thread.frames:
            self._interrupt(thread, blocker, run.root if inside_block else None, now)

    def _interrupt(self, thread: Worker, strand: Strand, block: Scope | None, now: float) -> None:
        # Throwing into a greenlet is as gentle as cancelling a task.
        if (self._may_interrupt or thread.greenlet) and thread.frames:
            if thread.strand not in self._stoppers:
                self._stoppers[thread.strand] = ThreadStopper(
                    self._run, self._stop, self._callbacks
                )
            stopper = self._stoppers[thread.strand]
            try:
                stopper.interrupt(thread, strand, block, now)
            except Exception as error:
                self._complain(error)
            self._order.chance_at = max(self._order.chance_at, stopper.chance_at)
