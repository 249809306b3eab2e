"""Quiet that is not idleness: a job queues for a pool that moves, or a slow reader still reads."""

import math
import weakref
from contextlib import suppress
from typing import Any

from agents_sdk._inspect.census import Census
from agents_sdk._inspect.readers import reader_of, seconds_since_moved
from agents_sdk._keeper.measuring.limits import Limit, is_under
from agents_sdk._model.run import Holder
from agents_sdk._model.work import Job, Pool, work_of
from agents_sdk._runtime import generators, pools
from agents_sdk._runtime.frames import locals_of

_LOOK_EVERY_SECONDS = 0.1
_UNSEEN_CLIENT_SECONDS_MAX = 3600.0
_LOOK_AT_CLIENT_SECONDS = 1.0


class PoolWatches:
    """While a session's job is queued, notes each time that its pool finishes anyone's job."""

    def __init__(self, holder: Holder, census: Census) -> None:
        self._holder = holder
        self._census = census
        self._look_at = -math.inf
        self._occupants: dict[Pool, list[weakref.ref[Any]]] = {}

    def look(self, now: float) -> None:
        if now < self._look_at:
            return
        self._look_at = now + _LOOK_EVERY_SECONDS
        before, self._occupants = self._occupants, {}
        for key, pool in list(self._holder.pools.items()):
            if (executor := pool.executor()) is None:
                del self._holder.pools[key]
            elif _has_queue(pool):
                # A pool of some other make, or one that is changing, gives no excuse this time.
                with suppress(AttributeError, RuntimeError):
                    self._look_at_pool(pool, executor, before.get(pool), now)

    def _look_at_pool(
        self, pool: Pool, executor: object, before: list[weakref.ref[Any]] | None, now: float
    ) -> None:
        occupants = pools.occupants(executor, self._frames_of, locals_of)
        present = set(map(id, occupants))
        has_finished_one = any(id(each()) not in present for each in before or ())
        # A pool that only aborts empty does not move.
        if has_finished_one and not pool.has_lost_a_job:
            pool.moved_at = now
        pool.has_lost_a_job = False
        self._occupants[pool] = [weakref.ref(each) for each in occupants if hasattr(each, "done")]
        for job in list(pool.jobs):
            if job.token is not None and job.began_at is None and id(job.future) in present:
                job.take_place()

    def _frames_of(self, ident: int) -> list[Any]:
        thread = self._census.thread(ident)
        return thread.frames if thread else []


def _has_queue(pool: Pool) -> bool:
    queued = [each for each in list(pool.jobs) if each.began_at is None]
    for job in queued:
        if job.is_over():
            job.end()
    return not all(each.has_ended for each in queued)


def excused_until(limit: Limit, census: Census, now: float) -> float:
    """For an idle limit that has run out: when it does so with these excuses."""
    scope, run, until = limit.scope, limit.scope.run, -math.inf
    queues = set()
    for work in work_of(run):
        owner = work.scope.run
        if owner is not run and owner.block.has_left and not owner.closed:
            # A child session's block has ended, and the parent may be waiting for its work.
            until = max(until, owner.progress_at() + limit.seconds)
        if isinstance(work, Job) and work.began_at is None and not work.is_over():
            is_here = owner is run and (work.scope.closed or is_under(scope, work.scope))
            if is_here or owner.block.has_left:
                queues.add(work.pool)
    for pool in queues:
        if pool is not None:
            until = max(until, _queue_limit(pool, limit))
    if (frame := run.block.generator) is not None and run.suspended:
        reader = reader_of(run, generators.generator_of(frame), census)
        if (quiet := reader.seconds_since_sent()) is not None:
            until = max(until, now - quiet + limit.seconds)
    return max(until, _client_limit(limit, census, now))


def _client_limit(limit: Limit, census: Census, now: float) -> float:
    run = limit.scope.run
    if limit.scope is run.root and (client := run.limits.client) and client.is_upgraded:
        return now + limit.seconds
    for each in run.lineage() if run.parent else (run,):
        if (client := each.limits.client) and (client.senders or client.is_uploading):
            if (quiet := seconds_since_moved(client, census)) is not None:
                return now - quiet + limit.seconds
            # Nothing shows that the client has stopped, so it is taken to be slow.
            return min(now + _LOOK_AT_CLIENT_SECONDS, limit.deadline + _UNSEEN_CLIENT_SECONDS_MAX)
    return -math.inf


def _is_stopped_apart(job: Job, limit: Limit) -> bool:
    """It is another session's, or under `recover` another step's."""
    run = limit.scope.run
    if job.scope.run is not run:
        return True
    return run.options.recover > 0 and job.scope is not limit.scope


def _queue_limit(pool: Pool, limit: Limit) -> float:
    moved_at, patience = pool.moved_at, 0.0
    for job in list(pool.jobs):
        run = job.scope.run
        if job.began_at is not None and _is_stopped_apart(job, limit):
            # A job that reports progress keeps its place with good reason.
            if (progress_at := max(job.scope.last, run.outside.last)) > job.began_at:
                moved_at = max(moved_at, progress_at)
            # One that hangs will be aborted, and that frees its place.
            if not run.is_observed:
                patience = run.holder.abort_grace
    return max(moved_at, limit.since) + limit.seconds + patience
