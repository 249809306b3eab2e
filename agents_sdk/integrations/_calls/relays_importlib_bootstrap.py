"""Every frame that stands between a library's function and its caller.

`warnings` and `logging` pass over frames whose file has "importlib" and "_bootstrap" in its name.
This file is named so that a `stacklevel` points where it would without the wrappers.
"""

import functools
import inspect
import sys
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from agents_sdk._abort.attempt_exit import Stoppable
from agents_sdk._errors import StepStalled
from agents_sdk.integrations._calls.blind_spots import Excused
from agents_sdk.integrations._calls.calls import Visit
from agents_sdk.integrations._calls.watches import AGAIN, Watch

Function = Callable[..., Any]
Start = Callable[..., Watch | None]

READ_AHEAD_MAX = 64


def around(original: Function, begin: Start) -> Function:
    """Runs each call in the watch that `begin` makes of its arguments. It keeps its kind."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if (watch := begin(*args, **kwargs)) is None:
            return original(*args, **kwargs)
        with watch, Visit(watch.call):
            if _is_recovered(watch):
                result = _recovering(watch, lambda: original(*args, **kwargs))
            else:
                result = original(*args, **kwargs)
            watch.result = result
        return watch.for_caller(result)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if (watch := begin(*args, **kwargs)) is None:
            return await original(*args, **kwargs)
        async with watch:
            with Visit(watch.call):
                if _is_recovered(watch):
                    result = await _recovering_async(watch, lambda: original(*args, **kwargs))
                else:
                    result = await original(*args, **kwargs)
                watch.result = result
        return watch.for_caller(result)

    if inspect.isasyncgenfunction(original):
        return around_async_items(original, begin)
    if inspect.isgeneratorfunction(original):
        return around_items(original, begin)
    return call_async if inspect.iscoroutinefunction(original) else call


def _is_recovered(watch: Watch) -> bool:
    return watch.call is not None and watch.call.run.options.recover > 0 and watch.can_recover()


def _recovering(watch: Watch, call: Function) -> Any:
    assert watch.call is not None
    while True:
        attempt = Stoppable(watch.call, watch.can_recover)
        try:
            with attempt:
                return call()
        except StepStalled as stalled:
            watch.tell_of_stall(stalled)
            if (result := watch.after_stall(stalled, attempt.was_stopped())) is not AGAIN:
                return result


async def _recovering_async(watch: Watch, call: Function) -> Any:
    assert watch.call is not None
    while True:
        attempt = Stoppable(watch.call, watch.can_recover)
        try:
            async with attempt:
                return await call()
        except StepStalled as stalled:
            if (telling := watch.tell_of_stall(stalled)) is not None:
                await telling
            if (result := watch.after_stall(stalled, attempt.was_stopped())) is not AGAIN:
                return result


class _Source:
    """A stream's generator. Each further try at its first item is made with a new one."""

    def __init__(self, make: Function) -> None:
        self._make, self._is_used = make, False
        self.items = make()

    def first(self) -> Any:
        if self._is_used:
            self.items.close()
            self.items = self._make()
        self._is_used = True
        return next(self.items)

    async def first_async(self) -> Any:
        if self._is_used:
            await self.items.aclose()
            self.items = self._make()
        self._is_used = True
        return await _first_read(self.items, None)


def around_items(original: Function, begin: Start) -> Function:
    """As `yield from` does, it passes on what is sent and thrown, and what is returned.

    Items that are ready may be read ahead, but each is shown to the watch only as it is handed on.
    """

    def stream(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if (watch := begin(*args, **kwargs)) is None:
            return (yield from original(*args, **kwargs))
        with watch:
            source = _Source(functools.partial(original, *args, **kwargs))
            resume, given = source.items.send, None
            if _is_recovered(watch):
                resume = lambda _: _recovering(watch, source.first)  # noqa: E731
            visit, is_ready = watch.visit(), watch.is_item_ready
            held: deque[Any] = deque()  # No variable keeps an item alive once it is handed on.
            try:
                while True:
                    if not held:
                        with visit:
                            held.append(resume(given))
                            while is_ready and is_ready() and len(held) < READ_AHEAD_MAX:
                                held.append(next(source.items))
                            if not visit.takes(held[0]):
                                _show(watch, held[0])
                    elif not visit.takes(held[0]):
                        with visit:
                            _show(watch, held[0])
                    try:
                        given = None
                        resume, given = source.items.send, (yield held.popleft())
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        resume, given = source.items.throw, error
                        held.clear()
            except StopIteration as end:
                return end.value
            finally:
                given = None
                source.items.close()

    return stream


def around_async_items(original: Function, begin: Start) -> Function:
    async def stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        watch = begin(*args, **kwargs)
        async with watch or nullcontext():
            source = _Source(functools.partial(original, *args, **kwargs))
            resume: Function = functools.partial(_first_read, source.items)
            given = None
            if watch and _is_recovered(watch):
                resume = lambda _: _recovering_async(watch, source.first_async)  # noqa: E731
            visit, is_ready = (watch.visit(), watch.is_item_ready) if watch else (Visit(None), None)
            held: deque[Any] = deque()
            try:
                while True:
                    if not held:
                        with visit:
                            held.append(await resume(given))
                            while is_ready and is_ready() and len(held) < READ_AHEAD_MAX:
                                held.append(await anext(source.items))
                            if not visit.takes(held[0]) and watch:
                                _show(watch, held[0])
                    elif not visit.takes(held[0]) and watch:
                        with visit:
                            _show(watch, held[0])
                    try:
                        given = None
                        resume, given = source.items.asend, (yield held.popleft())
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        resume, given = source.items.athrow, error
                        held.clear()
            except StopAsyncIteration:
                return
            finally:
                given = None
                await source.items.aclose()

    return stream


def around_read(original: Function, begin: Start) -> Function:
    """For `__next__` or `__anext__`. Each read has a watch, which is shown the item."""

    def read(stream: Any) -> Any:
        if (watch := begin(stream)) is None:
            return original(stream)
        with watch, Visit(watch.call):
            _show(watch, item := original(stream))
        return item

    async def read_async(stream: Any) -> Any:
        if (watch := begin(stream)) is None:
            return await original(stream)
        with watch, Visit(watch.call):
            _show(watch, item := await original(stream))
        return item

    return read_async if original.__name__ == "__anext__" else read


def redirected(original: Function, choose: Callable[..., Function | None]) -> Function:
    """`choose` gets `original` and the arguments, and may give a call to make in their place."""

    def call(*args: Any, **kwargs: Any) -> Any:
        other = choose(original, *args, **kwargs)
        return original(*args, **kwargs) if other is None else other()

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        other = choose(original, *args, **kwargs)
        return await (original(*args, **kwargs) if other is None else other())

    return functools.wraps(original)(call_async if inspect.iscoroutinefunction(original) else call)


def adapted(original: Function, adapt: Function) -> Function:
    """`adapt` gets a plain function's result and its arguments, and may give another result."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        other = adapt(result, *args, **kwargs)
        return result if other is None else other

    return functools.wraps(original)(call)


async def held_open(manager: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    """Makes a generator of a context manager that was not made from one."""
    async with manager as value:
        yield value


def _first_read(items: AsyncGenerator[Any, None], _: None) -> Awaitable[Any]:
    """Keeps it from the loop, which would close it and its wrapper at once and log the clash."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return anext(items)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _show(watch: Watch, item: object) -> None:
    try:
        watch.saw(item)
    except Exception:  # Cheaper than a `with` block for each item.
        with Excused(watch.place.integration):
            raise
