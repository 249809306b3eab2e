"""Decides which threads an abort may stop."""

import asyncio
import math
from types import FrameType

from agents_sdk._inspect.census import Awaited, Census, Worker, jobs_awaited
from agents_sdk._inspect.delegation import Delegate
from agents_sdk._state import Run, Task


class Crew:
    """A task that the block does not wait for may be shared, such as a connection's reader. It is
    left alone, and so is the pool job that it awaits."""

    def __init__(self, run: Run, census: Census, survey_every: float) -> None:
        self._run = run
        self._census = census
        self._survey_every = survey_every
        self._survey_at = -math.inf
        self._jobs: set[Awaited] = set()
        self._awaited: set[Task] = set()
        self._shared: set[Delegate] = set()
        self._unclaimed: set[FrameType] = set()
        self.is_certain = True

    def threads(self, now: float) -> list[Worker]:
        run = self._run
        workers = None
        if now >= self._survey_at and not run.closed:
            # Cancelling an await cuts the only link from a task to its job, so this comes first.
            workers = self._census.workers_of(run)
            attached, strays = self._split(workers)
            self._shared |= _behind_shields(attached, strays)
            self._jobs |= jobs_awaited(attached, run)
            self._awaited.update(
                each.strand
                for each in attached
                if not isinstance(each.strand, int)
                and each.strand is not run.task
                and run.root.frame not in each.frames
            )
            self._survey_at = now if run.shields else now + self._survey_every
        found = self._census.threads_of(run, self._jobs)
        doubtful = [each for each in found if self._is_doubtful(each)]
        self.is_certain = True
        if not doubtful:
            return found
        _, strays = self._split(workers or self._census.workers_of(run))
        claimed = {each for stray in strays for each in stray.delegation.to}
        unclaimed = [each for each in doubtful if not each.is_among(claimed)]
        # A stray that has only just handed a job over is not yet awaiting it, so look twice.
        ours = [each for each in unclaimed if not strays or _call(each) in self._unclaimed]
        self._unclaimed = set(map(_call, unclaimed))
        self.is_certain = len(ours) == len(unclaimed)
        return [each for each in found if each not in doubtful or each in ours]

    def unwinding(self) -> list[Task]:
        """Awaited tasks that outlive their cancel: `gather` raises as soon as one child has."""
        self._awaited = {each for each in self._awaited if not each.done()}
        return [each for each in self._awaited if each.cancelling()]

    def background(self) -> list[Task]:
        """Tasks that outlive the block in a framework's call, which is the session's work."""
        calls = (each for each in list(self._run.scopes) if each.is_call)
        return [
            task
            for task in dict.fromkeys(each.strand for each in calls)
            if isinstance(task, asyncio.Task) and task is not self._run.task
            if not task.done() and task.get_loop().is_running() and task not in self._shared
        ]

    def _is_doubtful(self, thread: Worker) -> bool:
        """Only its context says it is ours: no await of the block's, and no step of its own."""
        job, scope = thread.job, thread.scope
        if job is None or job.future in self._jobs:
            return False
        if scope.is_call and not scope.closed and scope.strand not in self._shared:
            return False
        return scope.frame not in thread.frames

    def _split(self, workers: list[Worker]) -> tuple[list[Worker], list[Worker]]:
        """Those that the block runs or waits for, and the tasks that it does not."""
        run = self._run
        reached: set[Delegate | None] = set()
        attached = [
            w
            for w in workers
            if not run.closed and (w.strand == run.root.strand or run.root.frame in w.frames)
        ]
        rest = [each for each in workers if each not in attached]
        while True:
            size = len(reached)
            for worker in attached:
                if not worker.delegation.is_shielded:
                    reached.update(worker.delegation.to)
            if len(reached) == size:
                return attached, [each for each in rest if not isinstance(each.strand, int)]
            attached += [each for each in rest if each.is_among(reached)]
            rest = [each for each in rest if not each.is_among(reached)]


def _behind_shields(attached: list[Worker], strays: list[Worker]) -> set[Delegate]:
    """What the block awaits through `asyncio.shield`, and all that those wait for in turn."""
    shared = {to for each in attached if each.delegation.is_shielded for to in each.delegation.to}
    while reached := [each for each in strays if each.strand in shared]:
        shared.update(to for each in reached for to in each.delegation.to)
        strays = [each for each in strays if each not in reached]
    return shared


def _call(thread: Worker) -> FrameType:
    """Tells one job from the next on the same thread."""
    assert thread.job is not None
    return thread.frames[min(thread.job.depth, len(thread.frames) - 1)]
