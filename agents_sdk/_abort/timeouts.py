"""Times out a blocking call, by the same means that abort a session.

Each call gets a private run that no keeper knows of, and one thread climbs the ladder for those
that are late. So this needs no session, no `Watchdog` and no Redis.
"""

import asyncio
import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import TracebackType
from typing import Self, TypeVar

from agents_sdk._abort import block_exit, main_thread
from agents_sdk._abort.inject import gated_method
from agents_sdk._abort.timer import ASK_EVERY_SECONDS, Deadline, Timer
from agents_sdk._errors import Abort
from agents_sdk._inspect.waiting import awaited_when_raised, is_callers_leaving
from agents_sdk._model.run import NOWHERE, Options, Run, current
from agents_sdk._model.strands import running_task
from agents_sdk._model.work import Owner, carried
from agents_sdk._runtime.frames import frame_at
from agents_sdk._runtime.greenlets import running_thread

_T = TypeVar("_T")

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
    with _TimedCall(ASK_EVERY_SECONDS, [], is_late):
        return call()


class AwaitedCall:
    """Notes what an async call starts. A cancel ends the call itself, but not its jobs."""

    def __enter__(self) -> Self:
        self._call = _TimedCall(0, [])
        self._call.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._call.run.close_unsettled()
        self._call.close()

    def stop_its_work(self, timeout: BaseException) -> None:
        run = self._call.run
        if run.owned and (cancel := timeout.__cause__) is not None:
            run.owned.note_broken_wait(awaited_when_raised(run, cancel), is_callers_leaving(cancel))
            run.block.leave()
            _timer.add(self._call)


def is_timing() -> bool:
    return bool(_timer.calls)


class _TimedCall(Deadline):
    def __init__(
        self, seconds: float, sessions: list[Run], is_late: Callable[[], bool] = lambda: True
    ) -> None:
        self._timer = _timer
        self._sessions = sessions
        run = Run(_timer.holder, _OPTIONS, "timed call")
        run.block.enter(running_thread(), running_task())
        run.open(run.block.task or run.block.thread)
        super().__init__(run, run.root.began + seconds, is_late)

    def open(self) -> None:
        run = self.run
        outer, self._scope = carried.get(), current.get()
        self._shields = {shield for each in self._sessions for shield in list(each.abort.shields)}
        scope, runs = (outer.scope, outer.runs) if outer else (NOWHERE, ())
        self._token = carried.set(Owner(scope, (*(each for each in runs if not each.closed), run)))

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
            self._timer.calls.pop(self, None)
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
        around = [each.run for each in list(self._timer.calls) if not each.run.closed]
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


_timer = Timer()


def _after_fork() -> None:
    """The thread is gone, and a call that was under way is the parent's to time."""
    global _timer
    for call in list(_timer.calls):
        call.run.close_unsettled()
    _timer = Timer()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
