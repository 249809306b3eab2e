"""Divides a run's recorded work into what is its own to stop, and what may be shared."""

import asyncio
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType

from agents_sdk._inspect import tasks
from agents_sdk._inspect.census import Census, lone_task
from agents_sdk._inspect.waiting import Links, may_await_task
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.attempts import Attempt
from agents_sdk._model.run import Run, enclosing
from agents_sdk._model.strands import Strand, Task
from agents_sdk._model.work import Child, Job, Started, Work, is_over, running, tasks_of, work_of
from agents_sdk._runtime import futures, generators
from agents_sdk._runtime.frames import is_stdlibs, is_users, module_of


class Claims:
    """Its own are its pool jobs, and whatever its block waits for, directly or through those.

    Stopping the block breaks the waits that show this, so a claim is never taken back.
    """

    def __init__(self, run: Run, census: Census) -> None:
        self._run = run
        self._census = census
        self.own: dict[Started, Strand | None] = {}
        """With the task or thread that waited for it."""
        self.handed_over: list[Job] = []
        """Jobs that a block which ended well left to run, and that nobody has given up on."""
        self._has_surveyed = False
        self._shared: set[Started] = set()

    def survey(self) -> None:
        run, census = self._run, self._census
        if self._has_surveyed and not (run.owned or run.scopes or self.own):
            return
        self._has_surveyed = True
        if run.closed and self._is_all_over():
            return
        task = None if self.own or run.owned.waited_for else lone_task(run)
        if task is not None and not may_await_task(census.task_worker(task)):
            return
        links = Links(run)
        threads = {each.strand: each for each in census.threads_of(run, with_children=True)}
        todo = [*self._blocks(), *(each for each in threads.values() if each.block)]
        seen: set[Strand] = set()

        def follow(found: Iterable[Started]) -> None:
            for each in found:
                if not isinstance(each, Work):
                    todo.append(census.task_worker(each))
                elif isinstance(each, Child):
                    follow(self._claim(links.children_feeding(each), None))
                elif (thread := threads.get(each.strand or 0)) and thread.work is each:
                    todo.append(thread)

        self._claim(run.owned.waited_for, None)
        if run.block.has_left or run.block.failed:
            self._claim((each for each in tasks_of(run) if _was_gathered_in_vain(each)), None)
        follow(self.live())
        while True:
            while todo:
                worker = todo.pop()
                if worker.strand not in seen:
                    seen.add(worker.strand)
                    follow(self._claim(self._awaited_by(worker, links), worker.strand))
            unawaited = self._claim([*self._jobs(), *self._tasks_in_calls()], None)
            if not unawaited:
                return
            follow(unawaited)

    def _is_all_over(self) -> bool:
        run = self._run
        has_more = run.scopes or run.owned.work or run.role != "session"
        return not has_more and all(
            map(is_over, (*self.own, *tasks_of(run), *run.owned.waited_for))
        )

    def live(self) -> list[Started]:
        return [each for each in list(self.own) if not is_over(each)] if self.own else []

    def is_own(self, task: Task) -> bool:
        """For a task that the run's own code turns out to await, even since the last survey."""
        is_started_here = weakref.ref(task) in self._run.owned.tasks or self._works_here(task)
        return task in self.own or (
            is_started_here and task not in self._shared and not self._serves_others(task)
        )

    def left(self) -> list[Started]:
        """What it started and did not claim, as far as that still runs."""
        if not self._run.owned:
            return []
        started: list[Started] = [*tasks_of(self._run), *work_of(self._run)]
        return [each for each in started if each not in self.own and not is_over(each)]

    def _blocks(self) -> Iterator[Worker]:
        """Whoever runs the block, or that of a child session which is aborted with it."""
        family = [self._run]
        for run in family:
            family += (each for each in run.children() if self.reaches(each))
            if task := self._census.task_in_block(run):
                yield self._census.task_worker(task)
            elif run is not self._run:
                yield from (each for each in self._census.threads_of(run) if each.block)
        # A timed call may be blocking code inside a task.
        thread = (
            self._census.thread(self._run.block.thread) if self._run.role == "timed call" else None
        )
        if thread is not None and self._run.block.task is not None and self._run.is_in_block:
            yield thread

    def reaches(self, child: Run) -> bool:
        """Not a session in a thread that may be shared, and that only happened to start here."""
        return child.owned.in_thread is None or child.owned.in_thread in self.own

    def _awaited_by(self, worker: Worker, links: Links) -> list[Started]:
        waiting = links.of(worker)
        if waiting.shielded:
            asker = next((each for each in reversed(worker.frames) if not is_stdlibs(each)), None)
            # `sync_to_async`, which runs Django's views, shields its job only to cancel it itself.
            if asker is not None and module_of(asker) == "asgiref.sync":
                return [*waiting.work, *waiting.shielded]
            self._share(
                waiting.shielded, links, bool(asker and is_users(asker, self._run.block.package))
            )
        if worker.inner_task is not None:
            return waiting.work
        entry = worker.work.frame if worker.work else self._run.root.frame
        frames = worker.frames[worker.frames.index(entry) :] if entry in worker.frames else []
        polled = links.asked_about((each, each.f_lasti) for each in frames or worker.frames)
        blocking = links.children_blocking(self._running(worker), self._census.children.get)
        grouped = links.behind(self._task_groups(worker, frames))[0]
        return [*waiting.work, *polled, *blocking, *grouped]

    def _running(self, worker: Worker) -> Worker:
        """For a task that blocks its loop, the thread whose system call shows what it waits for."""
        task = worker.strand
        if isinstance(task, int) or asyncio.current_task(task.get_loop()) is not task:
            return worker
        threads = self._census.threads.get().values()
        return next((each for each in threads if each.frames[-1:] == worker.frames[-1:]), worker)

    def _task_groups(self, worker: Worker, frames: list[FrameType]) -> Iterator[object]:
        """Those in a step that is stopped. They would cancel their tasks only as it unwinds."""
        run = self._run
        if isinstance(run, Attempt) and not isinstance(worker.strand, int):
            for frame in frames if worker.strand is run.block.task else worker.frames:
                step = run.scope if frame is run.root.frame else None
                entered = generators.entered_async(frame, after=step)
                yield from (each for each in entered if type(each).__name__ == "TaskGroup")

    def _share(self, shielded: list[Started], links: Links, by_user: bool) -> None:
        """With all that those wait for in turn. A framework shields its tools, but shares none."""
        for each in shielded:
            if each not in self._shared and (by_user or not self._runs_call(each)):
                self._shared.add(each)
                if not isinstance(each, Work):
                    self._share(links.of(self._census.task_worker(each)).work, links, by_user)

    def _runs_call(self, started: Started) -> bool:
        if isinstance(started, Work):
            return isinstance(started, Job) and _is_in_call(started)
        return any(each.is_call and each.strand is started for each in self._run.steps())

    def _claim(self, found: Iterable[Started], waiter: Strand | None) -> list[Started]:
        new = [
            each
            for each in dict.fromkeys(found)
            if not (each in self.own or each in self._shared or self._serves_others(each))
        ]
        self.own.update(dict.fromkeys(new, waiter))
        return new

    def _serves_others(self, started: Started) -> bool:
        run = self._run
        if isinstance(started, Work):
            return started.other_session is not None and not started.other_session.closed
        inside = enclosing(tasks.scope_of(started)).run
        if inside.block.task is started and not (run.has_inside(inside.root) or run.within(inside)):
            return True
        return run.role != "timed call" and self.is_awaited_elsewhere(started)

    def is_awaited_elsewhere(self, future: asyncio.Future[object]) -> bool:
        """Whether a task outside this run awaits it too."""
        linked = (each for each, _ in futures.set_off_by(future))
        for source in (future, *(each for each in linked if isinstance(each, asyncio.Future))):
            for callback, _ in futures.callbacks_of(source):
                if (task := futures.wakes(callback)) is not None and not self._works_here(task):
                    return True
        return False

    def _works_here(self, task: Task) -> bool:
        run = self._run
        return task in self.own or task is run.block.task or run.has_inside(tasks.scope_of(task))

    def _jobs(self) -> Iterator[Job]:
        """All but those of a task or thread that is left, which go with it."""
        run = self._run
        self.handed_over = []
        for job in work_of(run):
            if isinstance(job, Job) and not job.is_over():
                starter = job.starter
                if isinstance(starter, Work):
                    stray: Started | None = starter if starter in run.owned.work else None
                else:
                    task = None if starter is None else starter()
                    stray = task if task is not None and starter in run.owned.tasks else None
                is_left = stray is not None and stray not in self.own and not is_over(stray)
                if run.role == "attempt" and is_given_up(job):
                    is_left = False
                if is_left and (stray in self._shared or not _is_in_call(job)):
                    continue
                is_unwanted = (
                    run.owned.was_abandoned or stray in self.own or job in run.owned.waited_for
                )
                if run.block.has_left and not (is_unwanted or is_given_up(job)):
                    self.handed_over.append(job)
                else:
                    yield job

    def _tasks_in_calls(self) -> Iterator[Started]:
        """A framework's model call or tool is the session's work, whichever task runs it."""
        for scope in self._run.steps():
            strand = scope.strand if scope.is_call else None
            if isinstance(strand, int):
                if isinstance(job := running.get(strand), Job) and self._run in job.runs:
                    yield job
            elif strand is not None and strand is not self._run.block.task and not strand.done():
                yield strand


def _is_in_call(job: Job) -> bool:
    return job.scope.is_call and not job.scope.closed


def _was_gathered_in_vain(task: Task) -> bool:
    """It goes on, though what would have collected its result has failed."""
    linked = (each for each, is_shielded in futures.set_off_by(task) if not is_shielded)
    return any(isinstance(each, asyncio.Future) and each.done() for each in linked)


def is_given_up(job: Job) -> bool:
    """Whoever awaited it was cancelled, or ran out of time."""
    linked = futures.set_off_by(job.future) if job.future is not None else ()
    awaited = (each for each, _ in linked if isinstance(each, asyncio.Future))
    return job.is_given_up or any(each.cancelled() for each in awaited)
