"""Finds the tasks and threads that work for a run, and the line where it is stuck."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any, Generic, TypeVar

from agents_sdk._inspect import frames as _frames
from agents_sdk._inspect import processes, tasks, threads
from agents_sdk._inspect.delegation import Delegation, delegation
from agents_sdk._state import NOWHERE, Run, Scope, Strand, Task

_T = TypeVar("_T")
_TICK_SECONDS = 0.02

Awaited = Future[Any] | threading.Thread
"""A pool's job, or a plain thread that is being joined. An identifier could be reused."""


@dataclass(eq=False)
class Worker:
    """A task or a thread, as it was seen."""

    strand: Strand
    frames: list[FrameType]
    scope: Scope = NOWHERE
    job: threads.Job | None = None
    instruction: int = -1
    """For a thread: where its innermost frame stood."""
    inner_task: Task | None = None
    """For a thread: the main task of an event loop that it started inside the session."""
    _delegation: Delegation | None = field(default=None, init=False)

    @property
    def name(self) -> str:
        if isinstance(self.strand, int):
            thread = thread_object(self.strand)
            return thread.name if thread else f"thread {self.strand}"
        return self.strand.get_name()

    @property
    def delegation(self) -> Delegation:
        # Not a `cached_property`: before Python 3.12 that takes a lock, which a fork could keep.
        if self.inner_task is not None:
            return Delegation([self.inner_task])
        self._delegation = self._delegation or delegation(self.strand, self.frames)
        return self._delegation

    def has_not_moved(self) -> bool:
        """Whether the thread stands, even now, where it was seen."""
        top = self.frames[-1]
        is_on_top = isinstance(self.strand, int) and _frames.top_frames().get(self.strand) is top
        return is_on_top and top.f_lasti == self.instruction

    def is_among(self, delegates: Collection[object]) -> bool:
        return self.strand in delegates or bool(
            self.job and self.job.future and self.job.future in delegates
        )


def thread_object(ident: int) -> threading.Thread | None:
    # `threading.enumerate` takes a lock, which a hung thread may hold.
    thread: threading.Thread | None = threading._active.get(ident)  # type: ignore[attr-defined]
    return thread


class _Survey(Generic[_T]):
    """A process-wide reading, reused for twenty times as long as it took.

    A small process always gets a fresh one, and ten thousand stalls at once share a few.
    """

    def __init__(self, read: Callable[[], _T]) -> None:
        self._read = read
        self._value: tuple[_T] | None = None
        self._good_until = 0.0

    def get(self) -> _T:
        if self._value is None or time.perf_counter() >= self._good_until:
            spent = time.thread_time()
            self._value = (self._read(),)
            self._good_until = time.perf_counter() + 20 * (time.thread_time() - spent)
        return self._value[0]

    def forget(self) -> None:
        self._value = None


class Census:
    """Used by one thread alone, which must call `forget` after each turn: it holds on to frames."""

    def __init__(self, sees_own_thread: bool = False) -> None:
        self._sees_own_thread = sees_own_thread
        self._index = tasks.TaskIndex()
        self._indexed: dict[asyncio.AbstractEventLoop, _Survey[None]] = {}
        self.threads = _Survey(self._read_threads)
        self.children = _Survey(lambda: processes.descendants(os.getpid()))

    def forget(self) -> None:
        self.threads.forget()
        self._indexed.clear()

    def _read_threads(self) -> dict[int, Worker]:
        seen = {}
        for ident, top in _frames.top_frames().items():
            if self._sees_own_thread or ident != threading.get_ident():
                at, frames = top.f_lasti, _frames.stack(top)
                job = threads.job_of(frames)
                seen[ident] = Worker(ident, frames, job.scope if job else NOWHERE, job, at)
        return seen

    def tasks_of(self, run: Run, workers: Collection[Worker] = ()) -> list[Task]:
        """The run's tasks, finished ones too, on its own loop and on any that its threads run."""
        loops = {each.inner_task.get_loop() for each in workers if each.inner_task}
        if run.loop is not None:
            loops.add(run.loop)
        for loop in loops:
            if loop not in self._indexed:
                self._indexed[loop] = _Survey(partial(self._index.update, loop))
            self._indexed[loop].get()
        guests = (scope.strand for scope in list(run.scopes) if scope.run is run)
        others = [
            *self._index.started_in(run),
            *(each for each in guests if isinstance(each, asyncio.Task)),
        ]
        root = [task] if (task := self.task_in_block(run)) else []
        # A task that has since opened a session of its own works for that one.
        return list(dict.fromkeys([*root, *(t for t in others if tasks.scope_of(t).run is run)]))

    def task_in_block(self, run: Run) -> Task | None:
        if run.task is None or run.closed or run.suspended:
            return None
        if run.generator is None or run.generator in self.task_worker(run.task).frames:
            return run.task
        # Each item of a generator may be fetched by another task.
        live = (task for task in tasks.known_tasks(run.task.get_loop()) if not task.done())
        return next((each for each in live if run.generator in self.task_worker(each).frames), None)

    def task_worker(self, task: Task) -> Worker:
        frames = _frames.await_chain(task)
        if frames and asyncio.current_task(task.get_loop()) is task:
            # A running task has no await chain: its frames are on its thread's stack.
            for thread in self.threads.get().values():
                if frames[0] in thread.frames:
                    frames = thread.frames[thread.frames.index(frames[0]) :]
                    break
        return Worker(task, frames, tasks.scope_of(task))

    def threads_of(self, run: Run, jobs: Collection[Awaited] = ()) -> list[Worker]:
        """The threads that run this session's code now. `jobs` are known to be its own."""
        guests = {s.strand: s for s in list(run.scopes) if s.guest and s.run is run}
        found = []
        for ident, thread in self.threads.get().items():
            job, frames, scope = thread.job, thread.frames, thread.scope
            if not (job or jobs or guests or run.task is None):
                continue
            if self._is_root(run, thread):
                scope, entry = run.root, run.root.frame
            elif ident in guests and guests[ident].frame in frames:
                scope, entry = guests[ident], guests[ident].frame
            elif job and (
                # A generator's context leaks to its consumer, whose jobs are not the session's.
                (scope.run is run and run.generator is None)
                or (job.future in jobs and (scope is NOWHERE or scope.run is run))
            ):
                entry = frames[job.depth - 1]
            elif not job and thread_object(ident) in jobs and _is_in_target(frames):
                entry = None
            else:
                continue
            inside = frames[frames.index(entry) :] if entry and entry in frames else frames
            found.append(replace(thread, scope=scope, inner_task=threads.loop_task(inside)))
        return found

    @staticmethod
    def _is_root(run: Run, thread: Worker) -> bool:
        if run.closed or run.task is not None:
            return False
        if run.generator is not None:
            return run.generator in thread.frames
        if thread.strand != run.thread:
            return False
        # A pool's thread may have entered the block in one job, and be on another by now.
        entry = run.root.frame
        if any(map(threads.is_pool_frame, thread.frames[:8])):
            return entry is not None and entry in thread.frames and not threads.is_pool_frame(entry)
        return True

    def place_of(self, scope: Scope) -> str | None:
        """The line where the work in `scope` is stuck."""
        run = scope.run
        # In a burst this is nearly every case, and it needs no survey of the process.
        if run.generator is None and (task := self.task_in_block(run)):
            worker = self.task_worker(task)
            is_own_wait = scope.frame in worker.frames and not worker.delegation.to
            if is_own_wait and (place := _frames.users_place(worker.frames, run.package)):
                return place
        return stuck_at(run, scope, self.workers_of(run))

    def workers_of(self, run: Run) -> list[Worker]:
        """Every live task and thread of the run, with the pool jobs that they wait for."""
        own_threads = self.threads_of(run)
        own_tasks = [self.task_worker(t) for t in self.tasks_of(run, own_threads) if not t.done()]
        may_wait = own_threads or any(each.job for each in self.threads.get().values())
        if may_wait and (jobs := jobs_awaited([*own_tasks, *own_threads], run)):
            own_threads = self.threads_of(run, jobs)
        return [*own_tasks, *own_threads]


def jobs_awaited(workers: Collection[Worker], run: Run) -> set[Awaited]:
    """Leaves out what is not this session's alone: a job that others wait for too, or a thread
    that is older than the session."""
    awaited = {
        each
        for worker in workers
        if run.generator is None or run.generator in worker.frames
        if not worker.delegation.is_shielded
        for each in worker.delegation.to
    }
    joined = (thread_object(each) for each in awaited if isinstance(each, int))
    return {
        *(each for each in awaited if isinstance(each, Future) and threads.waiters_of(each) <= 1),
        *(each for each in joined if each and _began_during(each, run)),
    }


def _began_during(thread: threading.Thread, run: Run) -> bool:
    age = processes.thread_age(thread.native_id)
    return age is None or age <= run.clock() - run.root.began + _TICK_SECONDS


def _is_in_target(frames: list[FrameType]) -> bool:
    """Neither a pool's idle thread, nor one that is still starting or already ending."""
    is_running = len(frames) > 2 and frames[2].f_code.co_name == "run"
    return is_running and not any(map(threads.is_pool_frame, frames[:8]))


def stuck_worker(run: Run, scope: Scope, workers: Collection[Worker]) -> Worker | None:
    """Whoever opened `scope`, or, if that only waits for others, the likeliest of those."""

    if len(workers) == 1:
        return next(iter(workers))

    def opened_it(worker: Worker) -> bool:
        return scope.frame in worker.frames or worker.strand == scope.strand

    awaited = {each for worker in workers for each in worker.delegation.to}

    def likelihood(worker: Worker) -> tuple[bool, ...]:
        return (
            any(_frames.is_users(frame, run.package) for frame in worker.frames),
            opened_it(worker) or worker.scope in (scope, NOWHERE),
            not worker.delegation.to,
            opened_it(worker),
            worker.is_among(awaited),
            isinstance(worker.strand, int),
        )

    return max(workers, key=likelihood, default=None)


def stuck_at(run: Run, scope: Scope, workers: Collection[Worker]) -> str | None:
    if run.generator is not None and run.suspended:
        return _frames.place(run.generator)
    worker = stuck_worker(run, scope, workers)
    if worker is None or not worker.frames:
        return None
    return _frames.users_place(worker.frames, run.package) or _frames.place(worker.frames[-1])
