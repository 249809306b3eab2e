"""Raises the abort in one thread or greenlet, by the gentlest means that works where it stands."""

import math
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FrameType

from agents_sdk._abort import inject, main_thread, shared_waiters
from agents_sdk._abort.at_progress import is_unwinding
from agents_sdk._abort.drivers.finders import RemoteCall, remote_call
from agents_sdk._abort.unblock import (
    fails_when_ended,
    land_inside_tls_read,
    let_unhandled_tls_read_fail,
    unblock,
)
from agents_sdk._errors import Abort
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import Run, Scope
from agents_sdk._model.strands import Strand
from agents_sdk._runtime import bytecode, frames, greenlets, injection
from agents_sdk._runtime.safe_points import (
    is_condition_wait,
    is_in_finalizer,
    library_at_work,
    may_interrupt,
    takes_lock,
    would_land_badly,
)
from agents_sdk._util.callback_threads import CallbackThreads

# An armed exception that has not landed in this time is waiting for a call to return.
LANDING_SECONDS = 0.02
# A thread that stands at one instruction for this long is blocked, not just waiting for the GIL.
_PARKED_SECONDS = 0.25
# A longer gap between two looks may be a pause of every thread, such as a garbage collection.
_GAP_SECONDS_MAX = 0.1
# Ample for what a client does between two waits, and little to add to a timeout.
_LIBRARY_SECONDS = 0.1
_UNBLOCK_EVERY_SECONDS = 0.25
_CANCEL_EVERY_SECONDS = 0.1


@dataclass
class _Sighting:
    top: FrameType
    instruction: int
    at: float
    still: float = 0.0
    unblock_at: float = 0.0
    tries: int = 0
    will_fail: bool = False


@dataclass
class _Cancel:
    """Of a remote call."""

    began: float
    sent: Future[None]
    again_at: float


def note_if_unwinding(stop: Stop, strand: Strand, ident: int, now: float) -> None:
    """The abort may have reached a thread from a task or a job, which makes this clean-up."""
    if stop.told and strand not in stop.told and is_unwinding(frames.error_handled_by(ident)):
        stop.told[strand] = now


class ThreadStopper:
    def __init__(self, run: Run, stop: Stop, callbacks: CallbackThreads) -> None:
        self._run = run
        self._stop = stop
        self._callbacks = callbacks
        self.chance_at = -math.inf
        """The last look at which the thread had no abort yet, but might soon be given it."""
        self._began = self._choosy_since = math.inf
        self._finalizing = 0.0
        self._seen: _Sighting | None = None
        self._cancel: _Cancel | None = None
        self._handled: object = None
        """The error that the thread was handling when its call was cancelled."""
        self._has_clients_error = False

    def interrupt(self, thread: Worker, strand: Strand, block: Scope | None, now: float) -> None:
        """`strand` is the task that blocks the thread, or else the thread."""
        if thread.greenlet is not None:
            self._throw(thread, thread.greenlet, block, now)
            return
        run, stop, ident, top = self._run, self._stop, thread.thread, thread.frames[-1]
        if ident in inject.armed:
            injection.leave_slow_path()  # It is entered again each time that thread gets the GIL.
        seen = self._seen
        gap = min(now - seen.at, _GAP_SECONDS_MAX) if seen else 0.0
        self._finalizing = self._finalizing + gap if is_in_finalizer(top) else 0.0
        is_finalizer_stuck = self._finalizing >= _PARKED_SECONDS
        if seen is None or seen.top is not top or seen.instruction != thread.instruction:
            seen = self._seen = _Sighting(top, thread.instruction, now)
        else:
            seen.still, seen.at = seen.still + gap, now
        still = seen.still
        self._began = min(self._began, now)
        parked = still >= _PARKED_SECONDS
        # A loop that often wakes never stands still for long, but it is as blocked between times.
        if not parked and now >= self._began + _PARKED_SECONDS and stop.due(strand, now):
            parked = _is_in_selector(thread)

        note_if_unwinding(stop, strand, ident, now)
        if not parked and strand not in stop.told:
            self.chance_at = now
        if self._cancels_remote_call(thread, strand, block, parked, now):
            return
        if ident in inject.armed and (still >= LANDING_SECONDS or not stop.due(strand, now)):
            # The time to clean up counts from when the exception lands.
            stop.told[strand] = now
            if still >= LANDING_SECONDS:
                self._unblock(thread, seen, now)
        elif not stop.due(strand, now):
            seen.still = 0.0
        elif (wait := shared_waiters.hooked_wait(thread)) is not None:
            stop.told[strand] = now
            wait.end()
        elif self._waits_for_library(thread, now):
            self.chance_at = now
        elif main_thread.can_signal(ident):
            request = main_thread.Request(run, strand, top if parked else None, is_finalizer_stuck)
            main_thread.interrupt(ident, stop, request)
            # A signal frees most calls at once. One that resists has its connection ended.
            if still >= 2 * _PARKED_SECONDS and may_interrupt(top, parked):
                self._unblock(thread, seen, now)
        elif may_interrupt(top, parked, is_finalizer_stuck) and not takes_lock(top):
            if not parked and would_land_badly(top) and self._can_wait(thread, now):
                return
            self._inject(thread, strand, block, seen, now)

    def _waits_for_library(self, thread: Worker, now: float) -> bool:
        kind = library_at_work(thread.frames, self._run.block.package)
        # On a busy machine a loop that is only slow looks blocked, and its cancel is on the way.
        limit = math.inf if kind == "async" else _LIBRARY_SECONDS
        return kind is not None and self._can_wait(thread, now, limit)

    def _can_wait(self, thread: Worker, now: float, limit: float = math.inf) -> bool:
        """For the thread to reach a better place. Not for ever: some loops have none."""
        # The time first: reading /proc lets the thread run on, and then it cannot be armed.
        is_up = now >= self._choosy_since + min(limit, self._stop.cleanup / 2)
        if is_up or is_condition_wait(thread.frames[-1]):
            return False
        call = thread.system_call()
        if call is not None and call.kind not in ("futex", "none"):
            return False  # It is blocked in the call, and checks as soon as that returns.
        self._choosy_since = min(self._choosy_since, now)
        return True

    def _inject(
        self, thread: Worker, strand: Strand, block: Scope | None, seen: _Sighting, now: float
    ) -> None:
        run, stop = self._run, self._stop
        arm = partial(inject.arm, thread, run, stop, strand, block)
        if is_condition_wait(thread.frames[-1]):
            shared_waiters.wake_from_condition(thread, arm)
            return
        is_gated = strand in (thread.strand, run.block.task) if block else thread.work is not None
        if not is_gated:
            seen.will_fail |= fails_when_ended(thread) or let_unhandled_tls_read_fail(thread)
        if seen.will_fail:
            # Its own error will unwind it. Ours would land in whatever handles that one.
            self._unblock(thread, seen, now)
            return
        # Ours would land as the next `__exit__` or `release` starts, and skip it. So the call's own
        # error goes first, and ours follows only if that is swallowed.
        is_first = strand not in stop.told
        if is_first and fails_when_ended(thread) and self._unblock(thread, seen, now):
            stop.told[strand] = now
            return
        land_inside_tls_read(thread)
        arm()

    def _unblock(self, thread: Worker, seen: _Sighting, now: float) -> bool:
        if now < seen.unblock_at:
            return False
        if thread.thread in inject.armed and is_condition_wait(thread.frames[-1]):
            shared_waiters.wake_from_condition(thread, lambda: True)
        ended = unblock(thread, seen.tries)
        seen.tries += 1
        soon = min(LANDING_SECONDS * 2**seen.tries, _UNBLOCK_EVERY_SECONDS * seen.tries)
        seen.unblock_at = now + (self._stop.cleanup if ended else soon)
        return ended

    def _cancels_remote_call(
        self, thread: Worker, strand: Strand, block: Scope | None, parked: bool, now: float
    ) -> bool:
        """Returns whether the thread is to be left to that for now."""
        stop, cancel = self._stop, self._cancel
        if self._has_clients_error and frames.error_handled_by(thread.thread) is None:
            self._has_clients_error = False
            stop.told.pop(strand, None)  # It has swallowed that error, and carries on.
        is_waiting = thread.thread in inject.armed or stop.due(strand, now)
        if cancel is None and not is_waiting:
            return False
        if cancel is not None and now >= cancel.began + stop.cleanup:
            return False  # The server does not answer, so its connection has to go.
        call = remote_call(thread, parked)
        if call is None or (cancel is not None and _handles_new_error(thread, self._handled)):
            if cancel is not None and stop.due(strand, now):
                stop.told[strand], self._has_clients_error = now, True
            self._cancel = None
            return cancel is not None
        if cancel is not None and not (cancel.sent.done() and now >= cancel.again_at):
            return True
        if cancel is None:
            self._handled = frames.error_handled_by(thread.thread)
        # A second time, the code may have swallowed the client's error and called again.
        arms = call.ends_with == "return" or (
            call.ends_with == "error" and (cancel is not None or not _cleans_up_first(thread))
        )
        if arms and thread.thread not in inject.armed:
            is_safe = may_interrupt(thread.frames[-1], parked)
            if not (is_safe and inject.arm(thread, self._run, stop, strand, block)):
                return True
        sent = self._callbacks.call(partial(_quietly, call), None, stop.cleanup)
        began = cancel.began if cancel else now
        self._cancel = _Cancel(began, sent, now + max(_CANCEL_EVERY_SECONDS, now - began))
        return True

    def _throw(
        self, thread: Worker, greenlet: greenlets.Seen, block: Scope | None, now: float
    ) -> None:
        run, stop, strand, work = self._run, self._stop, thread.strand, thread.work

        def may_throw(top: FrameType) -> bool:
            is_open = block is None or not block.closed
            is_there = is_open and (run.is_in_block if block is run.root else True)
            is_there &= work is None or not work.is_over()
            if not is_there or run.abort.shields or not stop.due(strand, now := run.clock()):
                return False
            if may_interrupt(top, parked=True):
                stop.told[strand] = now
            return stop.told.get(strand) == now

        if stop.due(strand, now):
            # gevent prints whatever else ends a greenlet.
            is_whole = block is None and work is not None and work.kind == "greenlet"
            greenlets.throw(greenlet, greenlets.quiet(Abort) if is_whole else Abort, may_throw)


def _is_in_selector(thread: Worker) -> bool:
    call = thread.system_call() if frames.module_of(thread.frames[-1]) == "selectors" else None
    return call is not None and call.kind in ("epoll", "poll", "select")


def _quietly(call: RemoteCall) -> None:
    with suppress(Exception):  # The call may be over, and its connection closed.
        call.cancel()


def _cleans_up_first(thread: Worker) -> bool:
    """Whether an error would first meet clean-up, which an exception that is pending would skip."""
    for frame in reversed(thread.frames):
        for kind in bytecode.handlers_at(frame.f_code, frame.f_lasti):
            is_gated = frames.origin(frame.f_code.co_filename) == "sdk"
            return kind == "clean-up" and not is_gated
    return False


def _handles_new_error(thread: Worker, before: object) -> bool:
    return frames.error_handled_by(thread.thread) not in (None, before)
