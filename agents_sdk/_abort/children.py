"""Ends the child processes that an abort has claimed, each with all its descendants."""

import asyncio
import os
from concurrent.futures import Future
from functools import partial

from agents_sdk._abort.ending import end_process, leads_group
from agents_sdk._inspect.census import Census
from agents_sdk._model.work import Child
from agents_sdk._runtime import descriptors, processes
from agents_sdk._runtime.processes import Process, is_alive
from agents_sdk._util.callback_threads import CallbackThreads


class Family:
    """Made before anything is interrupted: `subprocess.run` then kills only the child, and the
    rest can no longer be traced to it."""

    def __init__(self, child: Child, census: Census) -> None:
        assert child.pid is not None
        self.child = child
        self._pid = child.pid
        is_running = not child.is_over()
        self._leads_group = is_running and leads_group(child.pid)
        self.members = processes.below([child.pid], census.children.get()) if is_running else []
        self.members += _orphans(child, census)
        self._ending: Future[None] | None = None

    def end(self, callbacks: CallbackThreads, limit: float) -> None:
        if self._ending is None or self._ending.done():
            self._ending = callbacks.call(partial(self._end, limit), None, limit)

    def _end(self, limit: float) -> None:
        end_process(self._pid, self._leads_group, self._is_running, limit, self.members)
        # Whoever would have collected it has been aborted. An event loop collects its own.
        handles = self.child.handles()
        if not any(isinstance(each, asyncio.subprocess.Process) for each in handles):
            for handle in handles:
                getattr(processes.launcher_of(handle), "poll", int)()

    def _is_running(self) -> bool:
        return not self.child.is_over()

    def is_over(self) -> bool:
        if self._ending is not None and not self._ending.done():
            return False
        return not self._is_running() and not any(map(is_alive, self.members))


def _orphans(child: Child, census: Census) -> list[Process]:
    """Descendants whose parent has ended, as after `cmd &`. They still have the child's pipes."""
    pipes, seen = child.descriptors(), child.seen
    if not pipes or seen is None:
        return []
    ours = {os.getpid(), *(each.pid for each in census.children.get())}
    younger = (each for each in census.processes.get() if int(each.started) >= int(seen.started))
    return descriptors.at_other_end(pipes, (each for each in younger if each.pid not in ours))
