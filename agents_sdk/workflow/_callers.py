"""How a stage calls the user's functions, and waits: awaited, or blocking."""

import asyncio
import concurrent.futures
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from agents_sdk._abort.at_progress import check_aborts
from agents_sdk._errors import Abort
from agents_sdk._model.owner import stoppable_runs
from agents_sdk._model.run import current
from agents_sdk._session.session import Session

_SLICE_SECONDS_MAX = 0.25


class Misuse(TypeError):
    """A mistake in how a stage is declared, which is not to be taken for a check's answer."""


class Caller(ABC):
    """Serves one call of the user's, in `session`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        # It may be in a child of the session, and that can be aborted alone.
        self.scope = session._run.scope_in(current.get()) or session._run.root

    async def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Code that swallowed the abort, or whose socket or child was ended, has only half an
        answer, so the abort is raised in its place."""
        before = self._disturbances()
        try:
            value = await self._resolved(function, function(*arguments))
        except Exception as error:
            if self._disturbances() != before:
                raise Abort from error
            raise
        if self._disturbances() != before:
            raise Abort
        return value

    async def sleep(self, seconds: float) -> None:
        await self.wait(Future(), seconds)

    @abstractmethod
    async def wait(self, future: Future[Any], seconds: float) -> None:
        """Until the future is done, or for this long. It is never cancelled."""

    @abstractmethod
    async def _resolved(self, function: object, value: object) -> Any:
        """Never a coroutine, which would be true whatever it comes to."""

    def _disturbances(self) -> list[object]:
        """What an abort has done so far. One that is only marked has touched nothing."""
        done = (
            (dict(run.stop.told), bool(run.abort.releases) and not run.abort.shields)
            for run in stoppable_runs(self.scope)
            if run.stop is not None
        )
        return [each for each in done if any(each)]


class AsyncCaller(Caller):
    async def wait(self, future: Future[Any], seconds: float) -> None:
        waiter = asyncio.wrap_future(future)
        # The caller reads the error from `future`, and asyncio must not log it as unseen.
        waiter.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([waiter], timeout=seconds)

    async def _resolved(self, function: object, value: object) -> Any:
        value = await value if inspect.isawaitable(value) else value
        # Not any awaitable: a client may be one that comes to itself.
        while inspect.iscoroutine(value) or asyncio.isfuture(value):
            value = await value
        return value


class BlockingCaller(Caller):
    async def wait(self, future: Future[Any], seconds: float) -> None:
        # In slices, so that an abort ends it even under `interrupt=False`.
        slice = min(self.scope.run.holder.abort_grace / 10, _SLICE_SECONDS_MAX)
        wake_at = time.monotonic() + seconds
        while (left := wake_at - time.monotonic()) > 0:
            if concurrent.futures.wait([future], min(left, slice)).done:
                return
            check_aborts(self.scope.run)

    async def _resolved(self, function: object, value: object) -> Any:
        if inspect.isawaitable(value):
            if inspect.iscoroutine(value):
                value.close()
            raise _cannot_wait(function)
        return value


def refuse_async(*functions: object) -> None:
    """Before a blocking stage begins, so that the mistake does not leave it unfinished."""
    for function in filter(inspect.iscoroutinefunction, functions):
        raise _cannot_wait(function)


def _cannot_wait(function: object) -> Misuse:
    name = getattr(function, "__qualname__", type(function).__name__)
    return Misuse(
        f"{name} is async, so a blocking call cannot wait for it."
        " Use `await s.aonce(...)` or `await plan.arun()`."
    )
