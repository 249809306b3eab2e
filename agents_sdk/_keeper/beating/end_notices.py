"""Tells Redis at once that a session has ended, in case the process is killed before its next beat.

A pool's worker is, as soon as it has handed in its result. So the thread that ends the session
writes the notice itself, to a socket that never blocks. The kernel sends it whatever follows.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable

from agents_sdk._keeper.beating.line import Line
from agents_sdk._model.run import Holder, Run

# In a burst of endings only the last gets a notice, which names them all.
SINGLE_NOTICES_MAX = 32
RUNS_A_NOTICE_MAX = 10_000
_KEEPALIVE_SECONDS = 5.0


class EndNotices:
    """Each notice replaces the one before. A notice that is lost costs nothing but its purpose."""

    def __init__(
        self, holder: Holder, command: Callable[[str, str, str, bool], Iterable[object]]
    ) -> None:
        self._holder = holder
        self._command = command
        self._open: set[int] = set()
        """Runs that Redis may hold, and that have not ended."""
        self._ended: dict[int, bool] = {}
        """Runs that Redis may hold, but that have ended, and whether by an abort."""
        self._stopping = ""
        self._line: Line | None = None
        self._unanswered = 0
        self._is_broken = False
        self._written_at = 0.0
        # Held only around calls that cannot block. A finalizer may end a session in the middle.
        self._lock = threading.RLock()
        self._is_writing = False

    def ended(self, run: Run) -> None:
        """From the thread that has just left the block. The run may stay open for its work."""
        if run.closed and run.number in self._open and not self._holder.closed:
            self._ended[run.number] = run.stop is not None
            if run.number not in self._open and run.number not in self._holder.runs:
                self._ended.pop(run.number, None)  # A beat has closed it meanwhile.
            self._open.discard(run.number)
            if len(self._ended) <= SINGLE_NOTICES_MAX or not self._open:
                with self._lock:
                    self._write()

    def say_stopping(self, when: str) -> bool:
        """See `ended.lua`. Returns False in a signal's handler that has interrupted a write."""
        with self._lock:
            if self._is_writing:
                return False
            if self._stopping not in (when, "now"):
                self._stopping = when
                self._write()
        return True

    def filing(self, numbers: Collection[int]) -> None:
        """Before a chunk that files these runs is sent."""
        # Added first: a run that closes from now on finds itself here.
        self._open.update(numbers)
        count = len(self._ended)
        for number in numbers:
            run = self._holder.runs.get(number)
            if run is None or run.closed:
                self._ended.setdefault(number, run is not None and run.stop is not None)
                self._open.discard(number)
        if len(self._ended) > count:
            self._write_if_free()

    def closed(self, numbers: Iterable[int]) -> None:
        """Redis no longer holds these runs."""
        for number in numbers:
            self._open.discard(number)
            self._ended.pop(number, None)

    def keep_only(self, stored: Collection[int]) -> None:
        self.closed({*self._open.copy(), *self._ended.copy()}.difference(stored))

    def take_back(self, numbers: Collection[int]) -> None:
        """The blocks of these runs may have exited, but their work goes on."""
        if found := self._ended.copy().keys() & numbers:
            self.closed(found)
            self._write_if_free()

    def use(self, line: Line) -> None:
        self.hang_up()
        with self._lock:
            self._line, self._is_broken, self._unanswered = line, False, 0
            self._write()

    def is_connected(self) -> bool:
        """Also keeps the connection from being dropped as idle."""
        if time.monotonic() >= self._written_at + _KEEPALIVE_SECONDS:
            self._write_if_free()
        return self._line is not None and not self._is_broken

    def hang_up(self) -> None:
        with self._lock:
            line, self._line = self._line, None
        if line is not None:
            line.hang_up()

    def _write_if_free(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._write()
            finally:
                self._lock.release()

    def _write(self) -> None:
        if (line := self._line) is None or self._is_broken or self._is_writing:
            return
        self._is_writing, self._written_at = True, time.monotonic()
        try:
            # A socket that is closed with bytes unread is reset, which may discard what it had
            # to send.
            self._unanswered -= len(line.replies())
            line.flush()
            if not line.unsent:
                line.ask(self._notice())
                self._unanswered += 1
        except Exception:
            self._is_broken = True
        finally:
            self._is_writing = False

    def _notice(self) -> Iterable[object]:
        runs = list(self._ended.copy().items())[-RUNS_A_NOTICE_MAX:]
        ended = " ".join([str(number) for number, is_aborted in runs if not is_aborted])
        aborted = " ".join([str(number) for number, is_aborted in runs if is_aborted])
        return self._command(ended, aborted, self._stopping, self._unanswered > 0)
