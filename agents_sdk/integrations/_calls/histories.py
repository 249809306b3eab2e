"""Mends a stored conversation that an abort has left with a tool call and no result.

Providers refuse such a history, and a model that never hears of the call may simply repeat it.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import TracebackType
from typing import Any

from agents_sdk._errors import StepStalled
from agents_sdk._model.abort import CLEANUP_SHARE, Release
from agents_sdk._model.attempts import stop_of
from agents_sdk._model.owner import stoppable_runs
from agents_sdk._runtime.tasks import running_loop
from agents_sdk._session.steps import lower_shield
from agents_sdk._util.callback_threads import rest
from agents_sdk.integrations._calls.blind_spots import report
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.watches import Watch

# Not "cancelled" or "failed", which a model takes as leave to try again.
UNKNOWN_OUTCOME = (
    "The outcome of this tool call is unknown: the session was aborted before it returned a"
    " result. It may or may not have taken effect, so check before you repeat it."
)
_UNWINDING_SECONDS = 1.0
_POLL_SECONDS = 0.01

Steps = Generator[Callable[[], Any], Any, None]
"""Yields the calls to make and gets their results, so that it serves sync and async stores."""


class HistoryWatch(Watch):
    """Around a run of a framework. If an abort ends the run, `mend` is followed, once."""

    def __init__(self, place: Place) -> None:
        super().__init__(place, None)
        self._claim = threading.Lock()
        self._is_done = False
        self._release: Release | None = None

    def mend(self) -> Steps:
        raise NotImplementedError

    def mend_even_if_stuck(self, is_async: bool) -> None:
        """For a run that the abort may not unwind: a thread is stuck, or its stream is not read."""
        act = partial(self._mend_late, self._mend_async if is_async else self._mend)
        self._release = Release(act, running_loop(), self._claim.locked)
        # The first is released last, after whatever may free the run.
        self.place.scope.run.abort.releases.insert(0, self._release)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self.is_aborted(error):
            self._mend()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self.is_aborted(error):
            await self._mend_async()

    def is_aborted(self, error: BaseException | None) -> bool:
        run = self.place.scope.run
        if isinstance(error, StepStalled) or (error is not None and stop_of(self.place.scope)):
            return True
        self._claim.acquire(blocking=False)
        self._is_done = True
        if self._release is not None:
            run.abort.remove_release(self._release)
        return False

    def _mend(self) -> None:
        if self._claim.acquire(blocking=False):
            with self._mending(), suppress(StopIteration):
                steps, result = self.mend(), None
                while True:
                    result = steps.send(result)()

    async def _mend_async(self) -> None:
        if not self._claim.acquire(blocking=False):
            return
        with self._mending() as limit:
            # In a task of its own, since a framework may cancel this one again as it unwinds.
            task, ends = asyncio.create_task(self._follow()), time.monotonic() + limit
            cancel = None
            while not task.done() and (left := ends - time.monotonic()) > 0:
                try:
                    await asyncio.wait([task], timeout=left)
                except asyncio.CancelledError as error:
                    cancel = error
            try:
                if task.cancel():
                    raise TimeoutError
                task.result()
            finally:
                if cancel is not None:
                    raise cancel

    async def _follow(self) -> None:
        with suppress(StopIteration):
            steps, result = self.mend(), None
            while True:
                result = await steps.send(result)()

    def _mend_late(self, mend: Callable[[], object], limit: float) -> object:
        """Waits while the run may yet unwind and mend itself, and while it is doing so."""
        began = time.monotonic()
        while not self._is_done and time.monotonic() - began < (
            limit if self._claim.locked() else min(limit / 2, _UNWINDING_SECONDS)
        ):
            rest(_POLL_SECONDS)
        return None if self._claim.locked() else mend()

    @contextmanager
    def _mending(self) -> Iterator[float]:
        """Holds the abort back, for no longer than any other clean-up gets."""
        scope, name = self.place.scope, self.place.integration
        shield, runs = object(), stoppable_runs(scope)
        limit = scope.run.holder.abort_grace * CLEANUP_SHARE
        timer = threading.Timer(limit, lower_shield, (shield, runs))
        timer.daemon = True
        try:
            for each in runs:
                each.abort.raise_shield(shield)
            timer.start()
            yield limit
        except Exception as error:
            report(
                (name, "history"),
                f"After an abort, a conversation of {name} could not be mended"
                f" ({type(error).__name__}). Give its last tool calls a result before you go on.",
            )
        finally:
            timer.cancel()
            lower_shield(shield, runs)
            self._is_done = True
