"""The event loops that sessions run on, and the alert for one that nobody's session blocks."""

import asyncio
from weakref import WeakKeyDictionary

from agents_sdk._keeper.measuring.loops import LoopWatch
from agents_sdk._model.run import Holder, Options, Run


class LoopWatches:
    def __init__(self, holder: Holder, lease: float) -> None:
        self._holder = holder
        self._lease = lease
        self._watches: dict[asyncio.AbstractEventLoop, LoopWatch] = {}
        self._blockers: dict[LoopWatch, Run] = {}
        self.threads: WeakKeyDictionary[asyncio.AbstractEventLoop, int] = WeakKeyDictionary()
        """Each loop that has had a session, and the thread that it ran on."""

    def join(self, run: Run) -> LoopWatch | None:
        if run.block.loop is None:
            return None
        if run.block.loop not in self._watches:
            self.threads[run.block.loop] = run.block.thread
            self._watches[run.block.loop] = LoopWatch(
                run.block.loop, run.block.thread, run.clock, run.root.began
            )
        watch = self._watches[run.block.loop]
        watch.runs += 1
        return watch

    def has_runs(self, loop: asyncio.AbstractEventLoop) -> bool:
        return loop in self._watches

    def look(self, now: float, probe: bool) -> bool:
        """Returns whether any loop has become blocked, or free."""
        changed = False
        for watch in list(self._watches.values()):
            before = watch.blocked()
            watch.look(now, probe)
            blocked = watch.blocked()
            if blocked != before:
                changed = True
                self._close_blocker(watch)
            if not watch.runs:
                self._close_blocker(watch)
                del self._watches[watch.loop]
            elif blocked and not blocked[1] and now - blocked[0] >= self._lease:
                self._open_blocker(watch, blocked[0])
        return changed

    def ping(self) -> None:
        for watch in self._watches.values():
            watch.ping()

    def _open_blocker(self, watch: LoopWatch, since: float) -> None:
        """Overdue from the start, and only observed: the blocker is not ours to stop."""
        if watch not in self._blockers:
            options = Options("", timeout=self._lease, observe=True)
            run = self._blockers[watch] = Run(self._holder, options, "loop blocker")
            run.block.enter(watch.thread, None)
            run.open(watch.thread, since)
            run.register()

    def _close_blocker(self, watch: LoopWatch) -> None:
        if run := self._blockers.pop(watch, None):
            run.close()
            run.mark_urgent()
