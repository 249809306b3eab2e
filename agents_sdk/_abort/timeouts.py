"""Times out a blocking call, by the same means that abort a session.

Each call gets a private run that no keeper knows of, and one thread climbs the ladder for those
that are late. So this needs no session, no `Watchdog` and no Redis.
"""

import asyncio
import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from types import TracebackType
from typing import Self, TypeVar

from agents_sdk._abort import block_exit, main_thread
from agents_sdk._abort.inject import gated_method
from agents_sdk._abort.ladder import Ladder
from agents_sdk._errors import Abort
from agents_sdk._inspect.census import Census
from agents_sdk._inspect.waiting import awaited_when_raised, is_callers_leaving
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import NOWHERE, Holder, Options, Run, current
from agents_sdk._model.strands import running_task
from agents_sdk._model.work import Owner, carried
from agents_sdk._runtime.frames import frame_at
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._util.callback_threads import THREAD_PREFIX, CallbackThreads

_T = TypeVar("_T")

# A call that swallows the interruption gets it again after 40% of this.
_GRACE_SECONDS = 5.0
_LINGER_SECONDS = 5.0
_ASK_EVERY_SECONDS = 0.1
_OPTIONS = Options("timeout")


class Interrupted(TimeoutError):
    """The time ran out. The traceback shows where the call was."""


def call_within(seconds: float, call: Callable[[], _T], sessions: Iterable[Run] = ()) -> _T:
    """An abort of one of `sessions` stays an abort, even if the time runs out as it unwinds.

    Nothing is ever raised in the SDK's own frames, so `call` must go through `invoke`.
    """
    main_thread.take_signal()
    with _TimedCall(seconds, list(sessions)):
        return call()


def call_until(is_late: Callable[[], bool], call: Callable[[], _T]) -> _T:
    """As `call_within`, for a call whose time runs out when `is_late` says so."""
    main_thread.take_signal()
    with _TimedCall(_ASK_EVERY_SECONDS, [], is_late):
        return call()


class AwaitedCall:
    """Notes what an async call starts. A cancel ends the call itself, but not its jobs."""

    def __enter__(self) -> Self:
        self._alarm = alarm = _TimedCall(0, [])
        alarm.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._alarm.run.close_unsettled()
        self._alarm.close()

    def stop_its_work(self, timeout: BaseException) -> None:
        run = self._alarm.run
        if (run.owned) and (cancel := timeout.__cause__) is not None:
            run.owned.note_broken_wait(awaited_when_raised(run, cancel), is_callers_leaving(cancel))
            run.block.leave()
            _timer.add(self._alarm)


def is_timing() -> bool:
    return bool(_timer.alarms)


class _TimedCall:
    def __init__(
        self, seconds: float, sessions: list[Run], is_late: Callable[[], bool] = lambda: True
    ) -> None:
        self.is_late = is_late
        self._timer = _timer
        self._sessions = sessions
        self.run = run = Run(_timer.holder, _OPTIONS, "timed call")
        run.block.enter(running_thread(), running_task())
        run.open(run.block.task or run.block.thread)
        self.due_at = run.root.began + seconds
        self.ladder: Ladder | None = None
        self.forget_at = math.inf

    def open(self) -> None:
        run = self.run
        outer, self._scope = carried.get(), current.get()
        self._shields = {shield for each in self._sessions for shield in list(each.abort.shields)}
        scope, runs = (outer.scope, outer.runs) if outer else (NOWHERE, ())
        self._token = carried.set(Owner(scope, (*runs, run)))

    def close(self) -> None:
        self.run.root.frame = None
        with suppress(ValueError):  # A coroutine may be finalised in another context.
            carried.reset(self._token)

    def __enter__(self) -> None:
        self.run.root.frame = frame_at(1)
        self.open()
        self._timer.add(self)

    @gated_method
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        run = self.run
        if run.abort.fate is not None and error is not None:
            run.owned.note_broken_wait(awaited_when_raised(run, error))
        stop = run.close()
        self.close()
        if stop is None:
            self._timer.alarms.pop(self, None)
            return
        self._close_what_was_skipped()
        block_exit.wait_for_releases(run, stop)
        if run.block.task is not None:
            for _cancel in range(stop.cancels.pop(run.block.task, 0)):
                run.block.task.uncancel()
        if not _may_be_ours(error):
            return
        if self._is_wanted_elsewhere():
            if error is None or isinstance(error, Exception):
                raise Abort from error
            return
        # Even a result is void: the call's socket or child may have been ended under it.
        interrupted = Interrupted("The call was interrupted here.")
        raise interrupted.with_traceback(error.__traceback__ if error else None) from (
            error if isinstance(error, Exception) else None
        )

    def _close_what_was_skipped(self) -> None:
        """An interruption that is pending as a blocked call fails skips the nearest `__exit__`."""
        strand, scope = self.run.root.strand, current.get()
        while scope is not self._scope and scope is not NOWHERE:
            if not scope.closed and scope.in_generator is None and scope.kind != "session":
                scope.abandon()
            scope = scope.outer
        if current.get().closed:
            current.set(self._scope)
        for session in self._sessions:
            for shield in list(session.abort.shields):
                if shield not in self._shields and getattr(shield, "strand", None) == strand:
                    session.abort.lower_shield(shield)
                    session.call_keeper()

    def _is_wanted_elsewhere(self) -> bool:
        """Whether an abort, or an outer timeout, counts on what is unwinding the call.

        A thread has room for one pending exception, so the exception itself cannot tell.
        """
        root = self.run.root
        around = [each.run for each in list(self._timer.alarms) if not each.run.closed]
        return any(
            run.stop is not None
            and not run.abort.shields
            and run.stop.told.get(root.strand or 0, -math.inf) >= root.began
            for run in (*self._sessions, *around)
        )


def _may_be_ours(error: BaseException | None) -> bool:
    """`KeyboardInterrupt` and its kind win over a timeout."""
    kinds = Exception, Abort, asyncio.CancelledError
    if isinstance(error, BaseExceptionGroup):
        return all(map(_may_be_ours, error.exceptions))
    return error is None or isinstance(error, kinds)


class _Timer:
    """Its thread exists while there are alarms, and for a little longer."""

    def __init__(self) -> None:
        self.holder = Holder(time.monotonic, lambda: None)
        self.holder.closed = True
        self.alarms: dict[_TimedCall, None] = {}
        self._callbacks = CallbackThreads()
        self._census = Census()
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._is_running = self._has_complained = False
        self._wakes_at = math.inf

    def add(self, alarm: _TimedCall) -> None:
        # Listed before the waking time is read: the thread then sees the alarm, or we ring.
        self.alarms[alarm] = None
        with self._lock:
            if not self._is_running:
                thread = threading.Thread(
                    target=Context().run,
                    args=(self._run,),
                    name=f"{THREAD_PREFIX}-timeouts",
                    daemon=True,
                )
                with suppress(RuntimeError):  # Out of threads, or exiting: the call runs untimed.
                    thread.start()
                    self._is_running = True
        if self._is_running and alarm.due_at < self._wakes_at:
            self._bell.put(None)

    def _run(self) -> None:
        while True:
            self._wakes_at = math.inf
            now = time.monotonic()
            turns = [self._tend(alarm, now) for alarm in list(self.alarms)]
            self._census.forget()
            self._wakes_at = min([now + _LINGER_SECONDS, *turns])
            try:
                self._bell.get(timeout=max(self._wakes_at - time.monotonic(), 0))
                for _ in range(self._bell.qsize()):
                    self._bell.get_nowait()
            except queue.Empty:
                with self._lock:
                    if not turns and not self.alarms:
                        self._is_running = False
                        return

    def _tend(self, alarm: _TimedCall, now: float) -> float:
        """Returns when to come back."""
        if now < alarm.due_at:
            return alarm.due_at
        run = alarm.run
        if alarm.ladder is None:
            if not alarm.is_late():
                alarm.due_at = now + _ASK_EVERY_SECONDS
                return alarm.due_at
            stop = Stop("timeout", None, None, "", _GRACE_SECONDS)
            ladder = Ladder(run, stop, self._census, self._callbacks, interrupt=True)
            if run.mark(stop) is not stop:
                self.alarms.pop(alarm, None)
                return math.inf
            alarm.ladder = ladder
        try:
            again_at = alarm.ladder.climb(now)
        except Exception as error:
            self._complain(error)
            again_at = now + 1
        if run.closed:
            # A pool job that the call was waiting for may still need stopping.
            alarm.forget_at = min(alarm.forget_at, now + _GRACE_SECONDS)
        if alarm.ladder.finished or now >= alarm.forget_at:
            alarm.ladder.abandon()
            self.alarms.pop(alarm, None)
        return again_at

    def _complain(self, error: Exception) -> None:
        if not self._has_complained:
            self._has_complained = True
            message = "Session Watchdog could not interrupt a call that is late. Please report it."
            self._callbacks.log(logging.ERROR, message, error)


_timer = _Timer()


def _after_fork() -> None:
    """The thread is gone, and a call that was under way is the parent's to time."""
    global _timer
    for alarm in list(_timer.alarms):
        alarm.run.close_unsettled()
    _timer = _Timer()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
