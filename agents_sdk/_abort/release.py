"""What a session gives up when it is aborted: its callbacks, and the things that it owns."""

import asyncio
import os
import reprlib
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from agents_sdk._abort.processes_and_sockets import end_process, leads_group, shut_down
from agents_sdk._model.abort import RELEASES_MAX, Release, Stop
from agents_sdk._model.owner import attempts_of, calling_scope
from agents_sdk._model.run import Run
from agents_sdk._util.callback_threads import CallbackThreads


def add_release(run: Run, release: Release, is_work: bool = False) -> None:
    """What `is_work` is also released if only the step that adds it is stopped."""
    for attempt in attempts_of(calling_scope()) if is_work else ():
        attempt.abort.add_release(release)
    if not run.abort.add_release(release):
        raise ValueError(
            f"Session {run.options.id!r} already has {RELEASES_MAX} things to release on abort."
            " Register one callback that releases many, or use child sessions."
        )


def release_of(thing: Any) -> Release:
    if isinstance(thing, asyncio.Future):
        return Release(partial(_cancel, thing), thing.get_loop(), thing.done)
    if hasattr(thing, "pid") and hasattr(thing, "kill"):
        return _process_release(thing)
    if hasattr(thing, "getsockopt") and hasattr(thing, "fileno"):
        return Release(lambda _: shut_down(thing.fileno()), None, lambda: thing.fileno() < 0)
    raise TypeError(
        f"own() takes a child process, a socket or a task, not {reprlib.repr(thing)}."
        " Release anything else with on_abort()."
    )


async def _cancel(task: asyncio.Future[Any], limit: float) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=limit)


def _process_release(child: Any) -> Release:
    pid = child.pid
    if pid is None:
        raise ValueError(f"{reprlib.repr(child)} has not started. Start it, and then own() it.")
    group = leads_group(pid)

    def alive() -> bool:
        if hasattr(child, "poll"):
            return child.poll() is None
        if hasattr(child, "returncode"):
            return child.returncode is None
        with suppress(ValueError):  # A closed multiprocessing.Process.
            return bool(child.is_alive() if hasattr(child, "is_alive") else child.is_running())
        return False

    def group_lives() -> bool:
        # A group may outlive its leader. But a new process with the leader's pid is a stranger.
        return group and _exists(-pid) and (alive() or not _exists(pid))

    def end(limit: float) -> None:
        if alive() or group_lives():
            end_process(pid, group_lives(), alive, limit)

    return Release(end, None, lambda: not alive() and not group_lives())


def _exists(target: int) -> bool:
    with suppress(OSError):
        os.kill(target, 0)
        return True
    return False


class Releaser:
    """Works through a run's releases, last first, giving each its time limit."""

    def __init__(self, run: Run, stop: Stop, callbacks: CallbackThreads) -> None:
        self._run = run
        self._stop = stop
        self._callbacks = callbacks
        self._started: set[Release] = set()
        self._running: tuple[Future[None], float] | None = None

    def advance(self, now: float) -> bool:
        """Returns whether all are through."""
        if self._running is None and not self._run.abort.releases:
            return True
        run, limit = self._run, self._stop.cleanup
        if self._running is not None:
            done, give_up_at = self._running
            if not done.done() and now < give_up_at:
                return False
            self._running = None
        waiting = (each for each in reversed(list(run.abort.releases)) if each not in self._started)
        release = next(waiting, None)
        if release is None:
            return True
        self._started.add(release)
        done = self._callbacks.call(
            partial(release.act, limit), release.loop or run.block.loop, limit
        )
        done.add_done_callback(lambda _: run.call_keeper())
        self._running = done, now + limit
        return False
