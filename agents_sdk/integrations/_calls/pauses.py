"""A library's own pauses between retries, which are waits and not idleness."""

import asyncio
import functools
import importlib
import inspect
import sys
import time
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from agents_sdk._abort.at_progress import check_aborts
from agents_sdk._model.run import current
from agents_sdk._runtime.frames import frame_at
from agents_sdk.integrations._calls.calls import Pause, Place, place_of
from agents_sdk.integrations._calls.hooks import Hook, Integration
from agents_sdk.integrations._calls.watches import ModelCall, Watch
from agents_sdk.integrations._calls.wrappers import Function, Wrap, returned_through, watched

_SEES = "pauses between retries"
_SLICE_SECONDS = 0.05
_DECLARED = "_session_watchdog_declared"


def pause_hook(integration: str, target: str, since: str = "") -> Hook:
    """For a function that does nothing but pause."""
    return Hook(target, watched(integration, _pause), _SEES, since, in_importers=True)


def sleep_hook(
    integration: str, target: str, *functions: str, since: str = "", in_model_call: bool = False
) -> Hook:
    """For `functions` that call `sleep` in the middle of their work.

    `target` is the module that they take it from, as their own module knows it: `library:time`.
    `in_model_call` is for a library that makes other calls too.
    """

    def wrap(sleepers: ModuleType) -> ModuleType:
        module = sys.modules[target.partition(":")[0]]
        codes = [
            _sleeping_code(functools.reduce(getattr, each.split("."), module)) for each in functions
        ]
        return _Sleepers(
            integration, sleepers, {code for each in codes for code in each}, in_model_call
        )

    return Hook(target, wrap, _SEES, since)


def tenacity_hook(integration: str, target: str) -> Hook:
    """For a function that returns one of tenacity's `Retrying` objects, or its decorator.

    The host's own use of tenacity is left alone: it may retry for ever, which is a hang.
    """

    def declare(made: Any, /, *_: Any, **__: Any) -> Any:
        if inspect.isfunction(made) and not hasattr(made, "retry"):
            return returned_through(integration, declare)(made)
        retrying = vars(made)["retry"] if inspect.isfunction(made) else made
        is_async = inspect.iscoroutinefunction(type(retrying).__call__)
        retrying.sleep = _declared(integration, retrying.sleep, is_async)
        return made

    return Hook(target, returned_through(integration, declare), _SEES)


def declare_tenacity(integration: Integration, package: str) -> None:
    """For a client that makes its own `Retrying` objects, maybe before it was instrumented."""
    tenacity = importlib.import_module("tenacity")
    for kind in tenacity.Retrying, tenacity.AsyncRetrying:
        integration.patch(kind, "__call__", _retrying_in(integration.name, package))


@functools.cache
def _retrying_in(integration: str, package: str) -> Wrap:
    def declare(place: Place, retrying: Any, /, fn: Function, *_: Any, **__: Any) -> None:
        is_clients = str(getattr(fn, "__module__", "")).startswith(f"{package}.")
        if is_clients and isinstance(place.scope, ModelCall) and not hasattr(retrying, _DECLARED):
            is_async = inspect.iscoroutinefunction(type(retrying).__call__)
            retrying.sleep = _declared(integration, retrying.sleep, is_async)
            setattr(retrying, _DECLARED, True)

    return watched(integration, declare)


def declared_sleep(integration: str, is_async: bool) -> Function:
    return _declared(integration, asyncio.sleep if is_async else time.sleep, is_async)


def rate_limited(place: Place, /, *_: Any, **__: Any) -> Watch:
    return Watch(place, Pause(place, "rate limit"))


def _pause(place: Place, /, *_: Any, **__: Any) -> Watch:
    return Watch(place, Pause(place, "retry"))


def _declared(integration: str, sleep: Function, is_async: bool) -> Function:
    async def sleep_async(*args: Any, **kwargs: Any) -> Any:
        return await sleep(*args, **kwargs)

    # A test may have put another in its place, and that must be called as it expects.
    if sleep is time.sleep and inspect.isbuiltin(sleep):
        sleep = _sleep_abortably
    declared: Function = watched(integration, _pause)(sleep_async if is_async else sleep)
    return declared


def _sleep_abortably(seconds: float) -> None:
    """Nothing interrupts the SDK's own frames, so it looks for an abort by itself."""
    run, ends = current.get().run, time.monotonic() + seconds
    time.sleep(min(seconds, _SLICE_SECONDS))
    while (left := ends - time.monotonic()) > 0:
        check_aborts(run)
        time.sleep(min(left, _SLICE_SECONDS))


class _Sleepers(ModuleType):
    """Stands for `time`, `asyncio` or `anyio` in one module. Its other sleeps are not pauses."""

    def __init__(
        self, integration: str, module: ModuleType, codes: set[CodeType], in_model_call: bool
    ) -> None:
        super().__init__(module.__name__, module.__doc__)
        self._integration, self._module, self._codes = integration, module, codes
        self._scope = ModelCall if in_model_call else object

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if (
            name == "sleep"
            and frame_at(1).f_code in self._codes
            and (place := place_of(self._integration))
            and isinstance(place.scope, self._scope)
        ):
            return _declared(self._integration, found, is_async=self._module is not time)
        return found


def _sleeping_code(function: Any) -> list[CodeType]:
    found = [
        each for each in _codes_in(inspect.unwrap(function).__code__) if "sleep" in each.co_names
    ]
    if not found:
        raise LookupError(f"{function.__name__} does not sleep.")
    return found


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _codes_in(each)
