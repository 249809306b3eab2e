"""Where each of a run's tasks and threads stands, and the line where the run is stuck.

Who belongs to the run is read from its record. Frames only say where.
"""

import asyncio
import os
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from types import FrameType
from typing import Any, Generic, TypeVar

from agents_sdk._inspect import tasks
from agents_sdk._inspect.waiting import Links
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.run import NOWHERE, Run, Scope
from agents_sdk._model.strands import Strand, Task
from agents_sdk._model.work import Job, tasks_of, work_of
from agents_sdk._runtime import frames as _frames
from agents_sdk._runtime import futures, greenlets, pools, processes

_T = TypeVar("_T")
# Enough for the tasks of one run. More would only be work for the garbage collector.
_PARKED_MAX = 32
_READS_MAX = 3


class Survey(Generic[_T]):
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
        self.threads = Survey(self._read_threads)
        self.children = Survey(lambda: processes.descendants(os.getpid()))
        self.processes = Survey(processes.everyone)
        self._readings: dict[str, Any] = {}
        self._parked: dict[Task, tuple[asyncio.Future[Any], list[FrameType], Scope]] = {}

    def forget(self) -> None:
        self.threads.forget()
        self._readings.clear()
        self._parked.clear()

    def once_a_turn(self, name: str, read: Callable[[], _T]) -> _T:
        if name not in self._readings:
            self._readings[name] = read()
        found: _T = self._readings[name]
        return found

    def _read_threads(self) -> dict[int, Worker]:
        own = None if self._sees_own_thread else greenlets.native_thread()
        return {
            ident: Worker(ident, frames, thread=ident, instruction=frames[-1].f_lasti)
            for ident, frames in _frames.thread_stacks(leaving_out=own).items()
        }

    def thread(self, ident: int) -> Worker | None:
        """A thread, or one of gevent's greenlets."""
        seen = greenlets.seen(ident)
        parked = seen and greenlets.parked_frame(seen)
        if seen and parked and seen.hub is not None:
            return Worker(ident, _frames.stack(parked), thread=seen.thread, greenlet=seen)
        if seen and seen.hub is not None and not seen.reference():
            return None  # It has not started, or has ended.
        found = self.threads.get().get(seen.thread if seen else ident)
        if found is None:
            return None
        if not parked:
            return replace(found, strand=ident)
        # It has switched to another greenlet, which works on its behalf as a call would.
        outer = _frames.stack(parked)
        return replace(found, frames=outer + found.frames, inner_task=_task_in(outer[-1]))

    @staticmethod
    def main_task(thread: Worker) -> Task | None:
        return _loop_task(thread.frames)

    def tasks_of(self, run: Run) -> list[Task]:
        """Finished ones too. A task that is in a session of its own works for that one."""
        others = tasks_of(run)
        for scope in list(run.scopes):
            if scope.run is run and isinstance(scope.strand, asyncio.Task):
                others.append(scope.strand)
        root = [task] if (task := self.task_in_block(run)) else []
        if not others:
            return root
        own = (each for each in others if not _is_anothers(tasks.scope_of(each), run))
        return list(dict.fromkeys([*root, *own]))

    def task_in_block(self, run: Run) -> Task | None:
        task = run.block.task
        if task is None or not run.is_in_block or run.suspended:
            return None
        if run.block.generator is None or run.block.generator in self.task_worker(task).frames:
            return task
        # Each item of a generator may be fetched by another task.
        live = tasks.live_tasks(task.get_loop())
        return next(
            (each for each in live if run.block.generator in self.task_worker(each).frames), None
        )

    def task_worker(self, task: Task) -> Worker:
        waiter, known = futures.waiter_of(task), self._parked.get(task)
        # A task that still waits for the same future has not run since.
        if known is not None and known[0] is waiter and not waiter.done():
            return Worker(task, known[1], known[2])
        frames = self._frames_of(task)
        worker = Worker(task, frames, tasks.scope_of(task))
        if waiter is not None:
            if len(self._parked) >= _PARKED_MAX:
                self._parked.clear()
            self._parked[task] = waiter, frames, worker.scope
        return worker

    def _frames_of(self, task: Task) -> list[FrameType]:
        """A running task has no await chain: its frames are on its thread's stack."""
        loop = task.get_loop()
        for _ in range(_READS_MAX):
            was_running = asyncio.current_task(loop) is task
            frames = _frames.await_chain(task)
            if not frames or not (was_running or asyncio.current_task(loop) is task):
                break
            for thread in self.threads.get().values():
                if frames[0] in thread.frames:
                    return thread.frames[thread.frames.index(frames[0]) :]
            self.threads.forget()  # They were read before it began to run, or after it stopped.
        return frames

    def threads_of(self, run: Run, with_children: bool = False) -> list[Worker]:
        """The threads that run the block, one of its steps, or its recorded work."""
        if run.block.task is not None and not run.owned.work and not _has_guests(run):
            return []
        found: dict[Strand, Worker] = {}
        scopes = run.steps()
        recorded = work_of(run)
        by_frame = {each.frame: each for each in scopes} if recorded else {}
        for work in recorded:
            ident, entry = work.strand, work.frame
            if ident is None or (not with_children and _is_anothers(work.scope, run)):
                continue
            thread = self.thread(ident)
            if thread is not None and (entry is None or entry in thread.frames):
                steps = [by_frame[each] for each in thread.frames if each in by_frame]
                found[ident] = thread = _inside(thread, steps[-1] if steps else work.scope, entry)
                thread.work = work
                # A thread that may be shared works for the run while it is in one of its steps.
                opened = (each for each in steps if run.role == "program" or not each.is_call)
                thread.block = None if isinstance(work, Job) else next(opened, None)
        for scope in scopes:
            ident = scope.strand if scope.guest and isinstance(scope.strand, int) else None
            thread = None if ident is None or ident in found else self.thread(ident)
            if ident and thread is not None and scope.frame in thread.frames:
                found[ident] = thread = _inside(thread, scope, scope.frame)
                thread.block = scope
        if (thread := self._thread_in_block(run)) is not None:
            found[thread.strand] = thread = _inside(thread, run.root, run.root.frame)
            thread.block = run.root
        return list(found.values())

    def _thread_in_block(self, run: Run) -> Worker | None:
        if not run.is_in_block or run.block.task is not None or run.suspended:
            return None
        thread, entry = self.thread(run.block.thread), run.root.frame
        if run.block.generator is not None:
            # Each item of a generator may be fetched by another thread.
            candidates = [thread, *self.threads.get().values()]
            return next((each for each in candidates if each and entry in each.frames), None)
        if thread is not None and entry is not None and _has_ended_since(entry, thread):
            return None
        # A pool's thread may have entered the block in one job, and be on another by now.
        if thread is not None and pools.is_pool_thread(thread.frames):
            is_there = entry is not None and entry in thread.frames
            return thread if entry and is_there and not pools.is_pool_frame(entry) else None
        return thread

    def workers_of(self, run: Run) -> list[Worker]:
        """Every live task and thread of the run, each with those that it waits for."""
        if (task := lone_task(run)) is not None:
            workers = [] if task.done() else [self.task_worker(task)]
        else:
            workers = [self.task_worker(each) for each in self.tasks_of(run) if not each.done()]
            workers += self.threads_of(run)
        if len(workers) > 1 or run.limits.is_in_graph:
            links = Links(run)
            for worker in workers:
                _, _, worker.awaits, worker.needs_all = links.of(worker)
        return workers

    def place_of(self, scope: Scope) -> str | None:
        """The line where the work in `scope` is stuck."""
        return stuck_at(scope.run, scope, self.workers_of(scope.run))


def lone_task(run: Run) -> Task | None:
    """The task in a session's block, if no other task, thread, child or generator has a part."""
    block, owned = run.block, run.owned
    if run.closed or block.has_left or block.generator is not None or run.role != "session":
        return None
    if owned.tasks or owned.work:
        return None
    task = block.task
    for scope in list(run.scopes):
        if scope.run is not run or (scope.strand is not None and scope.strand is not task):
            return None
    return task


def _is_anothers(scope: Scope, run: Run) -> bool:
    """Whether code in this scope is in some other session that is still open."""
    while scope is not NOWHERE and scope.run is not run:
        if not scope.run.closed and not run.within(scope.run):
            return run.role != "timed call"
        scope = scope.outer
    return False


def _has_ended_since(entry: FrameType, thread: Worker) -> bool:
    """Whether `entry` ran on a thread that has ended, and whose number `thread` now has."""
    then, now = _frames.stack(entry)[0], thread.frames[0]
    return then is not now and then.f_code is now.f_code and _frames.module_of(now) == "threading"


def _has_guests(run: Run) -> bool:
    for scope in run.steps() if run.role == "attempt" else list(run.scopes):
        if scope.guest:
            return True
    return False


def _inside(thread: Worker, scope: Scope, entry: FrameType | None) -> Worker:
    frames = thread.frames
    inside = frames[frames.index(entry) :] if entry and entry in frames else frames
    return replace(thread, scope=scope, inner_task=thread.inner_task or _loop_task(inside))


def _loop_task(frames: list[FrameType]) -> Task | None:
    """The task that `asyncio.run` or `run_until_complete` is driving in these frames."""
    for frame in frames:
        is_runner = frame.f_code.co_name in ("run", "run_until_complete")
        is_asyncios = is_runner and _frames.module_of(frame).startswith("asyncio.")
        if is_asyncios and (task := _task_in(frame)):
            return task
    return None


def _task_in(frame: FrameType) -> Task | None:
    if _frames.origin(frame.f_code.co_filename) == "user":
        return None
    values = list(_frames.locals_of(frame).values())
    return next((v for v in values if issubclass(type(v), asyncio.Task) and not v.done()), None)


def stuck_worker(run: Run, scope: Scope, workers: Collection[Worker]) -> Worker | None:
    """Whoever opened `scope`, or, if that only waits for others, the likeliest of those."""

    if len(workers) == 1:
        return next(iter(workers))

    def opened_it(worker: Worker) -> bool:
        return scope.frame in worker.frames or worker.strand == scope.strand

    by_strand = {each.strand: each for each in workers}
    users = {each for each in workers if _frames.users_place(each.frames, run.block.package)}
    if run.limits.client is not None:
        users = {each for each in users if not _is_middlewares(each, run.block.package)}

    def behind(waiters: list[Worker]) -> set[Worker]:
        found: set[Worker] = set()
        while waiters:
            awaited = (by_strand.get(each) for each in waiters.pop().awaits)
            waiters += (new := [each for each in awaited if each and each not in found])
            found.update(new)
        return found

    openers = list(filter(opened_it, workers))
    reached = {*openers, *behind(list(openers))}

    def likelihood(worker: Worker) -> tuple[bool, ...]:
        return (
            worker in users,
            worker in reached,
            not (users.intersection(behind([worker])) if worker in users else worker.awaits),
            worker.scope is scope,
            worker in openers,
            isinstance(worker.strand, int),
        )

    return max(workers, key=likelihood, default=None)


def _is_middlewares(worker: Worker, package: str) -> bool:
    """Whether the user's code in it only passes a request on to the ASGI app further in."""
    for frame in reversed(worker.frames):
        if _frames.is_users(frame, package):
            break
        code = frame.f_code
        names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        if code.co_name == "call_next" or names >= {"scope", "receive", "send"}:
            return True
    return False


def stuck_at(run: Run, scope: Scope, workers: Collection[Worker]) -> str | None:
    return place_in(run, stuck_worker(run, scope, workers))


def place_in(run: Run, worker: Worker | None) -> str | None:
    """The line that the run is stuck at, given its stuck worker."""
    if (generator := run.block.generator) is not None and run.suspended:
        return _frames.place(generator)
    if worker is None or not worker.frames:
        return None
    if place := _frames.users_place(worker.frames, run.block.package):
        return place
    shown = [each for each in worker.frames if _frames.origin(each.f_code.co_filename) != "sdk"]
    return _frames.place((shown or worker.frames)[-1])
