"""The event loops that sessions run on, and the alert for one that nobody's session blocks."""

import asyncio

from agents_sdk._keeper.measuring.loops import LoopWatch
from agents_sdk._model.run import Holder, Options, Run


class LoopWatches:
    def __init__(self, holder: Holder, lease: float) -> None:
        self._holder = holder
        self._lease = lease
        self._watches: dict[asyncio.AbstractEventLoop, LoopWatch] = {}
        self._stand_ins: dict[LoopWatch, Run] = {}

    def join(self, run: Run) -> LoopWatch | None:
        if run.loop is None:
            return None
        if run.loop not in self._watches:
            self._watches[run.loop] = LoopWatch(run.loop, run.thread, run.clock, run.root.began)
        watch = self._watches[run.loop]
        watch.runs += 1
        return watch

    def look(self, now: float, probe: bool) -> bool:
        """Returns whether any loop has become blocked, or free."""
        changed = False
        for watch in list(self._watches.values()):
            before = watch.blocked()
            watch.look(now, probe)
            blocked = watch.blocked()
            if blocked != before:
                changed = True
                self._end_stand_in(watch)
            if not watch.runs:
                self._end_stand_in(watch)
                del self._watches[watch.loop]
            elif blocked and not blocked[1] and now - blocked[0] >= self._lease:
                self._stand_in(watch, blocked[0])
        return changed

    def _stand_in(self, watch: LoopWatch, since: float) -> None:
        """Overdue from the start, and only observed: the blocker is not ours to stop."""
        if watch not in self._stand_ins:
            run = Run(self._holder, Options("", timeout=self._lease, observe=True))
            run.stands_in, run.thread, run.root.strand = True, watch.thread, watch.thread
            run.root.began = run.root.last = since
            run.root.closed = run.closed = False
            self._stand_ins[watch] = self._holder.runs[run.number] = run
            run.mark_urgent()

    def _end_stand_in(self, watch: LoopWatch) -> None:
        if run := self._stand_ins.pop(watch, None):
            run.root.closed = run.closed = True
            run.mark_urgent()
