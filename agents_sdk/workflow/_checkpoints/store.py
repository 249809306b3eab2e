"""Runs transactions on threads of the SDK, where they block no loop and no abort can land."""

import asyncio
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Protocol, TypeVar

from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.workflow._callers import Caller
from agents_sdk.workflow._checkpoints.location import Location
from agents_sdk.workflow._checkpoints.schema import Transaction
from agents_sdk.workflow._errors import AmbiguousSession, CheckpointError, Superseded

_T = TypeVar("_T")

SILENCE_SECONDS_MAX = 30.0
POSTGRES_CONNECTIONS_MAX = 4
_PROMPT_SECONDS = 0.05
_REFUSALS = Superseded, AmbiguousSession


class _Database(Protocol):
    def transact(self, work: Callable[[Transaction], _T]) -> _T: ...

    def close(self) -> None: ...


class Store:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._answered_at = 0.0
        self._start_afresh()

    async def transact(
        self,
        caller: Caller,
        work: Callable[[Transaction], _T],
        otherwise: str,
        must_land: bool = False,
    ) -> _T:
        """Returns once `work` is committed. `otherwise` tells the user what a failure means.

        A cancel waits for work that `must_land`.
        """
        if self._pid != os.getpid():
            self._start_afresh()
        outcome: Future[_T] = Future()
        asked_at, cancel, is_slow = time.monotonic(), None, False
        self._callbacks.submit(lambda: self._serve(work, outcome))
        while not outcome.done():
            # A long queue is no failure, so long as it moves.
            left = max(asked_at, self._answered_at) + SILENCE_SECONDS_MAX - time.monotonic()
            if left <= 0:
                outcome.cancel()
                break
            # A slow store is no stall of the session. A prompt one stays out of its history.
            wait = caller.session.waiting("checkpoint store", timeout=math.inf) if is_slow else None
            try:
                with wait or nullcontext():
                    await caller.wait(outcome, left if is_slow else _PROMPT_SECONDS)
                is_slow = True
            except asyncio.CancelledError as error:
                cancel = error
                if not must_land:
                    outcome.cancel()
                    break
        if cancel is not None:
            raise cancel
        if outcome.cancelled() or not outcome.done():
            cause = f"it has not answered for {SILENCE_SECONDS_MAX:g} s"
        elif (failure := outcome.exception()) is None or isinstance(failure, _REFUSALS):
            return outcome.result()
        else:
            cause = str(failure) or repr(failure)
        raise self._unusable(cause, otherwise)

    def transact_here(self, work: Callable[[Transaction], _T], otherwise: str) -> _T:
        """For a thread of the SDK's own."""
        outcome: Future[_T] = Future()
        self._serve(work, outcome)
        if failure := outcome.exception():
            raise self._unusable(str(failure) or repr(failure), otherwise)
        return outcome.result()

    def close(self) -> None:
        if self._database is not None and self._pid == os.getpid():
            self._database.close()

    def _unusable(self, cause: str, otherwise: str) -> CheckpointError:
        """The driver's error is not chained, since it may hold the password."""
        cause = self.location.scrubbed(cause).rstrip(".")
        return CheckpointError(
            f"The checkpoint store at {self.location.shown} cannot be used: {cause}. {otherwise}"
        )

    def _start_afresh(self) -> None:
        """A forked child has none of its parent's threads, and must not use its connections."""
        self._callbacks = CallbackThreads(1 if self.location.path else POSTGRES_CONNECTIONS_MAX)
        self._database: _Database | None = None
        self._pid = os.getpid()

    def _serve(self, work: Callable[[Transaction], _T], outcome: Future[_T]) -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            if self._database is None:
                opened = _open(self.location)
                self._database = self._database or opened
            result = self._database.transact(work)
        except Exception as error:
            outcome.set_exception(error)
        else:
            self._answered_at = time.monotonic()
            outcome.set_result(result)


def _open(location: Location) -> _Database:
    """Only those who use a database pay for importing its driver."""
    if location.path:
        from agents_sdk.workflow._checkpoints.sqlite import Sqlite

        return Sqlite(location.path)
    try:
        from agents_sdk.workflow._checkpoints.postgres import Postgres
    except ImportError as error:
        raise CheckpointError(f"{error}. Install session-watchdog[postgres]") from None
    return Postgres(location.url)
