"""Tells Redis that the process was told to stop, so that its end is not taken for a crash."""

import math

from agents_sdk._keeper.beating.end_notices import EndNotices
from agents_sdk._model.run import Holder, Run

# Around the moment at which the host's own server will kill the process.
_BEFORE_KILL_SECONDS = 1.0
_AFTER_KILL_SECONDS = 3.0


def is_stopped(run: Run) -> bool:
    """For a run that is being retired: whether it is the process's stop that ends it."""
    return (
        run.holder.is_told_to_stop
        and run.stop is None
        and bool(run.options.id)
        and (run.block.was_cut_short or not run.closed)
    )


class Stopping:
    """Being told is not enough: a process that then crashes or freezes must still be reported."""

    def __init__(self, holder: Holder, notices: EndNotices) -> None:
        self._holder = holder
        self._notices = notices
        self._killed_at = math.inf

    def told_to_stop(self, grace: float) -> None:
        self._holder.is_told_to_stop, self._holder.tell_end = True, self._ended
        self._killed_at = min(self._killed_at, self._holder.clock() + grace)
        self.look()

    def ending(self) -> bool:
        return not self._holder.is_told_to_stop or self._notices.say_stopping("now")

    def _ended(self, run: Run) -> None:
        """A run that was stopped stays in Redis until its report is there, or the process ends."""
        if not is_stopped(run):
            self._notices.ended(run)
        else:
            run.call_keeper()

    def look(self) -> None:
        """Also from the keeper, at each turn."""
        if self._killed_at == math.inf:
            return
        left = self._killed_at - self._holder.clock()
        if left < -_AFTER_KILL_SECONDS:  # It was a reload, which kills nobody.
            self._killed_at = math.inf
            self._notices.say_stopping("")
        elif left <= _BEFORE_KILL_SECONDS:
            self._notices.say_stopping("soon")
