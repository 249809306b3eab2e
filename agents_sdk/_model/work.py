"""Work that a session has started, written down at the moment that it starts.

The record keeps nothing alive: it knows a task, a thread or a child by a weak reference.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection
from concurrent.futures import Future
from contextvars import ContextVar
from types import FrameType
from typing import Any, Literal

from agents_sdk._model.run import Run, Scope
from agents_sdk._model.strands import Task
from agents_sdk._runtime import pools
from agents_sdk._runtime.processes import Process, is_alive, launcher_of
from agents_sdk._runtime.tasks import transport_of

# A wait for a place in a pool that is shorter than this is only the cost of handing a job over.
_QUEUED_SECONDS_MIN = 0.02


class Owner:
    """Whom some code works for."""

    __slots__ = ("runs", "scope")

    def __init__(self, scope: Scope, runs: tuple[Run, ...]) -> None:
        self.scope = scope
        self.runs = runs
        """The scope's run and its parents, and those of the timed calls that are under way."""


class Work(Owner):
    """A pool's job, a thread, a greenlet or a child process.

    What each job writes is in slots, and the rest has its default on the class: that is fastest.
    """

    __slots__ = ("__dict__", "__weakref__", "frame", "has_ended", "starter", "strand")

    kind: Literal["job", "thread", "greenlet", "process"]
    is_clean_up = False
    """It was started by code that had already got an abort."""
    other_session: Run | None = None
    """A session that was opened in it, and is no child of its owner."""

    def __init__(self, scope: Scope, runs: tuple[Run, ...]) -> None:
        self.scope, self.runs, self.has_ended = scope, runs, False
        self.starter: Work | weakref.ref[Task] | None = None
        """None if the block's own thread started it."""
        self.strand: int | None = None
        """The thread or greenlet that runs it, while one does."""
        self.frame: FrameType | None = None
        """Its outermost frame there."""

    def handles(self) -> list[Any]:
        """The objects through which one waits for it."""
        raise NotImplementedError

    def is_over(self) -> bool:
        return self.has_ended

    def can_be_forgotten(self) -> bool:
        return self.is_over()

    def record(self) -> None:
        for run in self.runs:
            run.owned.add(self)

    def end(self) -> None:
        """It may be called twice."""
        self.has_ended = True
        if self.strand is not None:
            running.pop(self.strand, None)
        self.strand = self.frame = None
        for run in self.runs:
            run.owned.remove(self)
            if run.block.has_left:
                run.mark_urgent()


class Pool:
    """The jobs that one holder's sessions have in one executor, and when that last moved on."""

    def __init__(self, executor: object) -> None:
        self.executor = weakref.ref(executor)
        self.jobs: dict[Job, None] = {}
        self.moved_at = -math.inf
        self.has_lost_a_job = False
        """An abort has ended a job since the keeper last looked."""


class Job(Work):
    __slots__ = ("began_at", "future", "pool", "queued_at")

    kind = "job"
    is_dropped = False
    is_given_up = False
    token: str | None = None
    """Names it to the workers of a process pool."""
    executor: object = None
    """That pool, or one that gives out no futures."""

    def __init__(self, scope: Scope, runs: tuple[Run, ...]) -> None:
        # All of `Work.__init__`, without the call.
        self.scope, self.runs, self.has_ended, self.queued_at = scope, runs, False, 0.0
        self.starter = self.strand = self.frame = None
        self.future: Future[Any] | None = None
        """anyio's jobs have none. The task that started one waits for it."""
        self.pool: Pool | None = None
        self.began_at: float | None = None

    def handles(self) -> list[Any]:
        return [each for each in [self.future or self.executor] if each is not None]

    def is_over(self) -> bool:
        future = self.future
        return self.has_ended or (future is not None and pools.is_done(future))

    def take_place(self) -> None:
        """The time that it spent in the queue was not its session's idleness."""
        scope = self.scope
        now = self.began_at = scope.run.clock()
        if now - self.queued_at >= _QUEUED_SECONDS_MIN and self.pool is not None:
            scope = scope.open_ancestor() if scope.closed else scope
            scope.last += now - max(self.queued_at, scope.last)
            scope.run.mark_urgent()

    def end(self) -> None:
        Work.end(self)
        if (pool := self.pool) is not None:
            pool.jobs.pop(self, None)
            for run in self.runs:  # `any` would add a tenth to what a job costs us.
                if run.stop is not None:
                    pool.has_lost_a_job = True
        self.future = None


class Batch(Job):
    """What one call asks of a `multiprocessing` pool, which may be many jobs."""

    requests: Collection[int] = ()
    executor: Any

    def is_over(self) -> bool:
        unfinished = pools.open_requests(self.executor)
        return not any(each in unfinished for each in self.requests)


class Thread(Work):
    """A plain thread, or one of gevent's greenlets."""

    kind: Literal["thread", "greenlet"] = "thread"
    reference: weakref.ref[Any]

    def handles(self) -> list[Any]:
        return [each for each in [self.reference()] if each is not None]

    def is_over(self) -> bool:
        thread = self.reference()
        return self.has_ended or thread is None or (self.kind == "greenlet" and bool(thread.dead))


class Child(Work):
    kind = "process"
    pid: int | None = None
    """`os.system` does not tell."""
    seen: Process | None = None
    """None without /proc."""
    system_thread: int | None = None
    """The thread that waits for it in `os.system`."""
    references: tuple[weakref.ref[Any], ...] = ()

    def handles(self) -> list[Any]:
        return [each for reference in self.references if (each := reference()) is not None]

    def is_over(self) -> bool:
        if self.has_ended or self.seen is not None:
            return self.has_ended or not is_alive(self.seen)  # type: ignore[arg-type]
        return self.system_thread is None and not any(map(_has_no_exit_code, self.handles()))

    def can_be_forgotten(self) -> bool:
        """Not while a process that it left behind may hold its pipes."""
        return self.is_over() and not self.descriptors()

    def descriptors(self) -> list[int]:
        """Our ends of its pipes."""
        found = []
        for handle in self.handles():
            for name in ("stdin", "stdout", "stderr"):
                stream = vars(handle).get(name)
                transport = transport_of(stream)
                try:
                    pipe = transport.get_extra_info("pipe") if transport else stream
                    found.append(pipe.fileno())
                except (AttributeError, ValueError):  # There is none, or it is closed.
                    continue
        return found


def _has_no_exit_code(handle: Any) -> bool:
    return getattr(launcher_of(handle), "returncode", 0) is None


Started = Task | Work

running: dict[int, Work] = {}
"""What each thread or greenlet is doing for a session."""

carried: ContextVar[Owner | None] = ContextVar("agents_sdk.owner", default=None)
"""Goes where a session's own context would not: into plain threads, plain jobs and timed calls."""


def tasks_of(run: Run) -> list[Task]:
    """Finished ones too, as long as something else refers to them."""
    if not run.owned.tasks:
        return []
    return [task for reference in list(run.owned.tasks) if (task := reference()) is not None]


def work_of(run: Run) -> list[Work]:
    return list(run.owned.work)


def is_over(started: Started) -> bool:
    if isinstance(started, Work):
        return started.is_over()
    return started.done() or started.get_loop().is_closed()
