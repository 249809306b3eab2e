"""Under `session-watchdog run`: tells the supervisor how the sessions fare, and answers it."""

import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType

from agents_sdk._abort import main_thread
from agents_sdk._abort.at_progress import check_progress
from agents_sdk._errors import Abort
from agents_sdk._keeper.beating.health import Presence
from agents_sdk._keeper.keeper import Keeper
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.obeying.gil_holder import GilHolder
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import Holder, Run
from agents_sdk._runtime.safe_points import may_interrupt
from agents_sdk._util.callback_threads import rest
from agents_sdk.wire import encode, supervision
from agents_sdk.wire.supervision import Pulse

_PULSE_SECONDS_MIN = 0.03
_CATCH_UP_SECONDS_MAX = 1.0
_VERDICT_SECONDS_MAX = 5.0
_POLL_SECONDS = 0.002
# The keeper may still get a turn just after the handler, before the freeze goes on.
_CARRIED_ON_SECONDS = 0.05
_FOR_EVER = 1e15


class Supervised:
    """Does nothing unless a supervisor's socket is named in the environment. It never blocks."""

    def __init__(
        self, keeper: Keeper, holder: Holder, settings: Settings, presence: Presence
    ) -> None:
        self._keeper = keeper
        self._holder = holder
        self._settings = settings
        self._presence = presence
        self._gil_holder = GilHolder(holder, keeper.incidents)
        self._socket: socket.socket | None = None
        self._unsent = b""
        self._pulse = Pulse(supervision.VERSION, holder.id, settings.silence_limit)
        self._pulse_at = self._survey_at = self._answered_at = -math.inf
        self._comings_and_goings: object = None
        self._surveys = self._orders = self._answered = 0
        self._is_answering = False

    def connect(self) -> None:
        if path := os.environ.get(supervision.SOCKET_VARIABLE):
            try:
                self._socket = connection = socket.socket(socket.AF_UNIX)
                connection.setblocking(False)
                connection.connect(path)
                supervision.allow_tracer(supervision.peer_pid(connection))
            except OSError:
                self.hang_up()
                return
            main_thread.listeners.append(self._answer)
            # The process may freeze before the keeper's first turn.
            self.tell()

    def tell(self) -> None:
        now = time.monotonic()
        if self._socket is None or (now < self._pulse_at and not self._is_answering):
            return
        self._pulse_at = now + _PULSE_SECONDS_MIN
        if self._is_answering:
            # The main thread waits for this beat, so nothing may be put off until the next.
            self._keeper.outbox.is_urgent |= self._keeper.outbox.has_news
        is_fresh = now >= self._survey_at or self._is_answering
        if is_fresh:
            spent = time.thread_time()
            self._pulse = self._survey(now)
            # However many sessions there are, this takes a small share of the keeper's time.
            self._survey_at = now + 20 * (time.thread_time() - spent)
        self._send(self._pulse)
        self._surveys += is_fresh

    def close(self) -> None:
        self._send(
            Pulse(supervision.VERSION, self._holder.id, self._settings.silence_limit, closed=True)
        )
        self.hang_up()

    def hang_up(self) -> None:
        connection, self._socket = self._socket, None
        if connection is not None:
            with suppress(OSError):
                connection.close()
        with suppress(ValueError):
            main_thread.listeners.remove(self._answer)

    def _send(self, pulse: Pulse) -> None:
        if (connection := self._socket) is None:
            return
        data = self._unsent or f"{encode(vars(pulse))}\n".encode()
        try:
            self._unsent = data[connection.send(data, getattr(socket, "MSG_NOSIGNAL", 0)) :]
        except BlockingIOError:
            pass  # The supervisor is not reading, and the next pulse will say it all again.
        except OSError:
            self.hang_up()

    def _survey(self, now: float) -> Pulse:
        holder = self._holder
        runs = [
            run
            for run in list(holder.runs.values())
            if not (run.closed or run.role == "loop blocker")
        ]
        progress_at = max([self._pulse.progress_at, *(run.progress_at() for run in runs)])
        # A session may have come and gone since the last survey. Only the counter knows.
        comings_and_goings = repr(holder.numbers), len(runs)
        if comings_and_goings != self._comings_and_goings:
            self._comings_and_goings, progress_at = comings_and_goings, now
        if not self._is_answering and now >= self._answered_at + _CARRIED_ON_SECONDS:
            self._answered = self._orders
        self._gil_holder.forgive()
        limit_at, main_runs = self._gil_holder.suspects(runs)
        excuses = (until for run in runs if run.stop is None for until in _excuses(run))
        return Pulse(
            supervision.VERSION,
            holder.id,
            self._settings.silence_limit,
            progress_at,
            excused_until=min(max(excuses, default=0.0), _FOR_EVER),
            observe=bool(runs) and all(run.options.observe for run in runs),
            abort_failed=bool(self._keeper.incidents.leaked),
            owns_signal=self._settings.interrupt
            and main_thread.can_signal(threading.main_thread().ident or 0),
            limit_at=limit_at,
            main_runs=main_runs,
            answered=self._answered,
            enforces_offline=self._keeper.offline is not None,
        )

    def _answer(self, frame: FrameType) -> None:
        """Runs in the signal's handler, where sleeping lets the keeper have the GIL."""
        if self._is_answering or (connection := self._socket) is None:
            return
        self._is_answering = True
        try:
            orders = b""
            with suppress(OSError):
                orders = connection.recv(64)
            if orders:
                self._orders += len(orders)
                self._obey(supervision.INTERRUPT in orders, frame)
        except Abort:
            raise
        except Exception as error:
            self._keeper.complain(error)
        finally:
            self._answered_at = time.monotonic()
            self._is_answering = False

    def _obey(self, is_interrupt: bool, frame: FrameType) -> None:
        run = self._gil_holder.look(may_blame=is_interrupt)
        if run is not None:
            run.call_keeper()
        self._catch_up()
        if run is None or not is_interrupt:
            return
        self._wait(
            lambda: (
                run.stop is not None
                or (self._presence.is_away and self._keeper.offline is None)
                or not self._gil_holder.awaits_verdict(run)
            ),
            _VERDICT_SECONDS_MAX,
        )
        self._catch_up()
        if run.stop is not None and may_interrupt(frame, parked=True):
            check_progress(run)

    def _catch_up(self) -> None:
        """Waits until Redis and the supervisor have heard how things stand."""
        # The survey under way may have begun too early, so it is the one after that counts.
        surveys, outbox = self._surveys + 2, self._keeper.outbox
        self._wait(
            lambda: (
                self._surveys >= surveys
                and (
                    self._presence.is_away
                    or not (outbox.chunks or outbox.has_news or outbox.uploads)
                )
            ),
            _CATCH_UP_SECONDS_MAX,
        )

    def _wait(self, condition: Callable[[], bool], seconds: float) -> None:
        give_up_at = time.monotonic() + seconds
        while not (condition() or self._holder.closed) and time.monotonic() < give_up_at:
            self._holder.wake()
            rest(_POLL_SECONDS)


def _excuses(run: Run) -> Iterator[float]:
    """For each leaf that is in a wait, or in a step with a limit of its own: when that ends."""
    for leaf in limits.leaves_of(run, list(run.scopes)):
        until, is_declared, scope = max(leaf.last, run.outside.last) + leaf.idle, False, leaf
        while leaf.run is run:
            if not scope.closed:
                until = min(until, scope.began + scope.timeout)
                is_declared |= getattr(scope, "_idle", None) is not None
            if scope.parent is scope:
                break
            scope = scope.parent
        if is_declared:
            yield until
