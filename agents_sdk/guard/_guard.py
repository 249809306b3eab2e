"""The guard as its user sees it."""

import contextlib
import functools
import inspect
import math
import random as _random
import reprlib
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ParamSpec, TypeVar, cast

from agents_sdk._model.budget import Amounts
from agents_sdk._runtime.tasks import running_loop
from agents_sdk._session.session import current_session
from agents_sdk._util import checks
from agents_sdk._util.sync_or_async import run_blocking
from agents_sdk.guard._breaker import Breaker
from agents_sdk.guard._call import Call
from agents_sdk.guard._callers import AsyncCaller, BlockingCaller, Sleep
from agents_sdk.guard._classify import Classifier
from agents_sdk.guard._failures import Outcome
from agents_sdk.guard._policy import Policy
from agents_sdk.guard._rate import Rate
from agents_sdk.guard._retry import Retry
from agents_sdk.guard._settings import finite_seconds, instance
from agents_sdk.wire import checked_name

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_ONCE = Retry(attempts=1)
# It has no state, so neither a host's `random.seed` nor a fork can put retries in step.
_CHANCE = _random.SystemRandom()


class Guard:
    """Wraps a call in this order: budget, breaker, `total`, retry, rate limit, step, `timeout`.

    Use it as a decorator, or through `call` and `outcome`. Every layer is optional. `reserve` is
    kept back from the enclosing timeout, for clean-up. `cost` is spent before each attempt. A call
    with `side_effects` is retried only if it has the keyword argument named by `key_argument`.
    """

    def __init__(
        self,
        name: str,
        *,
        timeout: float | None = None,
        total: float | None = None,
        retry: Retry | None = None,
        breaker: Breaker | None = None,
        rate: Rate | float | None = None,
        reserve: float = 0,
        idle: float | None = None,
        cost: Mapping[str, Any] | None = None,
        classify: Classifier | None = None,
        side_effects: bool = False,
        key_argument: str = "idempotency_key",
        interrupt: bool = True,
        clock: Callable[[], float] = time.monotonic,
        sleep: Sleep | None = None,
        random: Callable[[], float] = _CHANCE.random,
    ) -> None:
        if callable(name):
            raise TypeError("A guard needs a name. Write @Guard('search'), not @Guard.")
        instance("retry", retry, Retry, "Retry(attempts=3)")
        instance("breaker", breaker, Breaker, "Breaker(failures=5)")
        instance("cost", cost, Mapping, "{'usd': 0.01}")
        checked_name("key_argument", key_argument)
        checks.function("clock", clock)
        checks.function("random", random)
        for what, function in ("classify", classify), ("sleep", sleep):
            if function is not None:
                checks.function(what, function)
        if inspect.iscoroutinefunction(classify):
            raise TypeError("classify is async, but is never awaited. Make it a plain function.")
        self._policy = policy = Policy(
            checked_name("guard's name", name),
            math.inf if timeout is None else checks.seconds("timeout", timeout),
            math.inf if total is None else checks.seconds("total", total),
            finite_seconds("reserve", reserve, may_be_zero=True),
            None if idle is None else checks.seconds("idle", idle),
            retry or _ONCE,
            breaker,
            rate if rate is None or isinstance(rate, Rate) else Rate(rate, clock=clock),
            _checked_cost(cost or {}),
            classify,
            key_argument if side_effects else None,
            clock,
            random,
        )
        if policy.retry.attempts == policy.total == math.inf:
            raise ValueError(
                "attempts=inf with no total would retry for ever, which is a hang."
                " Give the guard a total, or the Retry a number of attempts."
            )
        self._sleep = sleep
        self._interrupt = bool(interrupt)

    def __repr__(self) -> str:
        return f"<Guard {self._policy.name!r}>"

    def __call__(self, function: _Function) -> _Function:
        """Decorates a function, plain or async."""
        if isinstance(function, staticmethod | classmethod):
            return cast(_Function, type(function)(self(function.__func__)))
        _check_function(function)
        # As the model clients' async methods are. A wrapper that blocks could not run on a loop.
        wraps_async = inspect.iscoroutinefunction(inspect.unwrap(function))

        def guarded(*args: Any, **kwargs: Any) -> Any:
            if wraps_async and running_loop() is not None:
                return self.acall(function, *args, **kwargs)
            return self.call(function, *args, **kwargs)

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            return await self.acall(function, *args, **kwargs)

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return cast(_Function, functools.wraps(function)(guarded_async if is_async else guarded))

    def call(self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Returns the result, or raises the last error."""
        return self.outcome(function, *args, **kwargs).result()

    async def acall(
        self, function: Callable[_P, Awaitable[_T]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        return (await self.aoutcome(function, *args, **kwargs)).result()

    def outcome(
        self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Outcome[_T]:
        """Returns a failure as a value. An abort or a cancel is still raised."""
        _check_function(function)
        session = current_session()
        caller = BlockingCaller(self._sleep, session._run, self._interrupt)
        return run_blocking(Call(self._policy, caller, session, function, args, kwargs).run())

    async def aoutcome(
        self, function: Callable[_P, Awaitable[_T]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Outcome[_T]:
        _check_function(function)
        session = current_session()
        caller = AsyncCaller(self._sleep, session._run, self._interrupt)
        return await Call(self._policy, caller, session, function, args, kwargs).run()


def _check_function(function: object) -> None:
    checks.function("A guard", function)
    # Another wrapper may well read its generator to the end, but `contextmanager` does not.
    if getattr(function, "__globals__", None) is vars(contextlib):
        function = getattr(function, "__wrapped__", function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{reprlib.repr(function)} is a generator, whose work would run after the guard has"
            " returned. Guard a function that reads the whole stream."
        )


def _checked_cost(cost: Mapping[str, Any]) -> Amounts:
    known = (*Amounts._fields, "price")
    if unknown := [each for each in cost if each not in known]:
        raise ValueError(
            f"cost has {reprlib.repr(unknown[0])}, which cannot be spent. Use {', '.join(known)}."
        )
    return Amounts.checked(**{"steps": 1, **cost})
