"""How a guard makes one timed call, and sleeps: awaited, or blocking."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, Protocol

from agents_sdk._abort.at_progress import check_aborts
from agents_sdk._abort.timeouts import AwaitedCall, Interrupted, call_within
from agents_sdk._errors import StepStalled
from agents_sdk._hooks import switch
from agents_sdk._model.owner import runs_of_caller
from agents_sdk._model.run import Run
from agents_sdk._runtime.call_site import invoke

Sleep = Callable[[float], object]

_SLICE_SECONDS = 0.02


class Ending(NamedTuple):
    value: Any = None
    error: Exception | None = None
    timed_out: bool = False


class Caller(Protocol):
    async def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        seconds: float,
    ) -> Ending: ...

    async def sleep(self, seconds: float) -> None: ...

    async def give_way(self) -> None: ...


class AsyncCaller:
    def __init__(self, sleep: Sleep | None, run: Run, may_interrupt: bool) -> None:
        self._may_interrupt = may_interrupt and run.holder.may_interrupt
        self._sleep = sleep or asyncio.sleep

    async def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        seconds: float,
    ) -> Ending:
        timeout = asyncio.timeout(None if seconds == math.inf else seconds)
        noted = AwaitedCall() if seconds < math.inf and self._may_interrupt else None
        if noted is not None:
            switch.turn_on_for_timed_calls()
        try:
            with noted or nullcontext():
                async with timeout:
                    value = invoke(function, args, kwargs)
                    return Ending(await value if inspect.isawaitable(value) else value)
        except Exception as error:
            if noted is not None and timeout.expired():
                noted.stop_its_work(error)
            return Ending(None, error, timeout.expired() or isinstance(error, StepStalled))

    async def sleep(self, seconds: float) -> None:
        if inspect.isawaitable(pending := invoke(self._sleep, (seconds,), {})):
            await pending

    async def give_way(self) -> None:
        """Or retries that fail at once, with no backoff, would block the loop."""
        await asyncio.sleep(0)


class BlockingCaller:
    def __init__(self, sleep: Sleep | None, run: Run, may_interrupt: bool) -> None:
        self._sleep = sleep
        self._run = run
        self._may_interrupt = may_interrupt and run.holder.may_interrupt

    async def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        seconds: float,
    ) -> Ending:
        call = partial(invoke, function, args, kwargs)
        try:
            if seconds < math.inf and self._may_interrupt:
                switch.turn_on_for_timed_calls()
                value = call_within(seconds, call, runs_of_caller(self._run))
            else:
                value = call()
        except Exception as error:
            return Ending(None, error, isinstance(error, Interrupted | StepStalled))
        _refuse_awaitable(function, value, "Use `await guard.acall(...)`, or an `async def`.")
        return Ending(value)

    async def sleep(self, seconds: float) -> None:
        if self._sleep is not None:
            returned = invoke(self._sleep, (seconds,), {})
            _refuse_awaitable(self._sleep, returned, "Give this guard a plain `sleep`.")
            return
        # In slices, so that an abort ends it even under `interrupt=False`.
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _SLICE_SECONDS) if self._run.options.id else left)
            check_aborts(self._run)

    async def give_way(self) -> None:
        pass


def _refuse_awaitable(function: object, value: object, mend: str) -> None:
    if isinstance(value, Coroutine):
        value.close()
        name = getattr(function, "__qualname__", function)
        raise TypeError(f"{name} returned a coroutine, which a blocking call cannot await. {mend}")
