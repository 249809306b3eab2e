"""The two ways to call and to wait. Logic is written once, as a coroutine that takes either.

The blocking way never suspends, so `run_blocking` needs no loop.
"""

import asyncio
import concurrent.futures
import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from agents_sdk._session import Session

_T = TypeVar("_T")

_SLICE_SECONDS = 0.05


class Misuse(TypeError):
    """A mistake in how a stage is declared, which is not to be taken for a check's answer."""


class Means(Protocol):
    async def call(self, function: Callable[..., Any], *arguments: object) -> Any: ...

    async def sleep(self, session: Session, seconds: float) -> None: ...

    async def wait(self, future: concurrent.futures.Future[Any], seconds: float) -> None:
        """Until the future is done, or for this long. It is never cancelled."""


class _Awaiting:
    async def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        value = function(*arguments)
        return await value if inspect.isawaitable(value) else value

    async def sleep(self, session: Session, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, future: concurrent.futures.Future[Any], seconds: float) -> None:
        waiter = asyncio.wrap_future(future)
        # The caller reads the error from `future`, and asyncio must not log it as unseen.
        waiter.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([waiter], timeout=seconds)


class _Blocking:
    async def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        value = function(*arguments)
        if inspect.isawaitable(value):
            if inspect.iscoroutine(value):
                value.close()
            raise _cannot_wait(function)
        return value

    async def sleep(self, session: Session, seconds: float) -> None:
        # Nothing can interrupt a worker thread's sleep, but a touch raises the abort.
        wake_at = time.monotonic() + seconds
        while (left := wake_at - time.monotonic()) > 0:
            time.sleep(min(left, _SLICE_SECONDS))
            session.touch()

    async def wait(self, future: concurrent.futures.Future[Any], seconds: float) -> None:
        concurrent.futures.wait([future], seconds)


AWAITING: Means = _Awaiting()
BLOCKING: Means = _Blocking()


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


def run_blocking(logic: Coroutine[Any, Any, _T]) -> _T:
    try:
        logic.send(None)
    except StopIteration as returned:
        return returned.value  # type: ignore[no-any-return]
    raise AssertionError("BLOCKING never suspends.")
