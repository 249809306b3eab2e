"""What a pool is running at this moment, whoever asked for it."""

import itertools
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from types import FrameType
from typing import Any

POOL_REQUESTS = "apply_async", "_map_async", "imap", "imap_unordered"
"""The methods through which all work reaches a `multiprocessing` pool."""

Frames = Callable[[int], list[FrameType]]
Locals = Callable[[FrameType], Mapping[str, Any]]

# A pool's own frames are this near the bottom of its thread's stack.
_RUNNER_DEPTH_MAX = 10
_POOL_MODULES = ("concurrent.futures.thread", "anyio._backends._asyncio")


def is_pool_frame(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in _POOL_MODULES


def is_pool_thread(frames: list[FrameType]) -> bool:
    return any(map(is_pool_frame, frames[:_RUNNER_DEPTH_MAX]))


def occupants(pool: Any, frames_of: Frames, locals_of: Locals) -> list[object]:
    """One object for each job that has a place in an executor, or in one of anyio's limiters."""
    if hasattr(pool, "_borrowers"):
        return list(pool._borrowers)
    if hasattr(pool, "_pending_work_items"):
        # A process pool calls a job running while it still waits in the pipe to the workers.
        items = list(itertools.islice(pool._pending_work_items.values(), pool._max_workers))
        return [item.future for item in items]
    futures = (
        getattr(locals_of(frame).get("self"), "future", None)
        for thread in list(pool._threads)
        for frame in frames_of(thread.ident)[:_RUNNER_DEPTH_MAX]
        if frame.f_code.co_name == "run" and is_pool_frame(frame)
    )
    return [each for each in futures if isinstance(each, Future)]


def worker_pids(pool: Any) -> list[int]:
    if hasattr(pool, "_pool"):  # One of `multiprocessing`'s.
        return [each.pid for each in list(pool._pool)]
    return list(getattr(pool, "_processes", None) or ())


def is_done(future: Future[Any]) -> bool:
    """`Future.done` takes a lock, which a thread may keep as it is interrupted."""
    return future._state not in ("PENDING", "RUNNING")


def real_limiter(limiter: object) -> object:
    """One of anyio's that was made outside an event loop is a shell around the real one."""
    return getattr(limiter, "_limiter", limiter)


def open_requests(pool: Any) -> Collection[int]:
    """The numbers of what a `multiprocessing` pool has yet to finish."""
    return () if pool._state == "TERMINATE" else pool._cache


def request_of(result: object) -> int | None:
    return getattr(result, "_job", None)
