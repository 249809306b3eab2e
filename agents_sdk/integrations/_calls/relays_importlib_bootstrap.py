"""Every frame that stands between a library's function and its caller.

`warnings` and `logging` pass over frames whose file has "importlib" and "_bootstrap" in its name.
This file is named so that a `stacklevel` points where it would without the wrappers.
"""

import functools
import inspect
import sys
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


def around_items(original: Function, begin: Start) -> Function:
    """As `yield from` does, it passes on what is sent and thrown, and what is returned."""

    def stream(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if (watch := begin(*args, **kwargs)) is None:
            return (yield from original(*args, **kwargs))
        with watch:
            items = original(*args, **kwargs)
            resume: Function = items.send
            given, is_fresh = None, True

            def begin_anew() -> Any:
                nonlocal items, is_fresh
                if not is_fresh:
                    items.close()
                    items = original(*args, **kwargs)
                is_fresh = False
                return next(items)

            if _is_recovered(watch):
                resume = lambda _: _recovering(watch, begin_anew)  # noqa: E731
            visit, quick = Visit(watch.call), watch.quick
            try:
                while True:
                    try:
                        if quick is not None and quick.enter():
                            try:
                                item = [resume(given)]
                            except BaseException:
                                quick.leave(b"")
                                with visit:
                                    raise
                            if not quick.leave(item[0]):
                                with visit:
                                    _show(watch, item[0])
                        else:
                            with visit:
                                item = [resume(given)]
                                _show(watch, item[0])
                    except StopIteration as end:
                        return end.value
                    finally:
                        given = None
                    try:
                        # From a list, so that this frame does not keep the item alive.
                        resume, given = items.send, (yield item.pop())
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        resume, given = items.throw, error
            finally:
                items.close()

    return stream


def around_async_items(original: Function, begin: Start) -> Function:
    async def stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        watch = begin(*args, **kwargs)
        async with watch or nullcontext():
            items = original(*args, **kwargs)
            resume: Function = functools.partial(_first_read, items)
            given, is_fresh = None, True

            async def begin_anew() -> Any:
                nonlocal items, is_fresh
                if not is_fresh:
                    await items.aclose()
                    items = original(*args, **kwargs)
                is_fresh = False
                return await _first_read(items, None)

            if watch and _is_recovered(watch):
                resume = lambda _: _recovering_async(watch, begin_anew)  # noqa: E731
            visit, quick = (Visit(watch.call), watch.quick) if watch else (Visit(None), None)
            try:
                while True:
                    try:
                        if watch and quick is not None and quick.enter():
                            try:
                                item = [await resume(given)]
                            except BaseException:
                                quick.leave(b"")
                                with visit:
                                    raise
                            if not quick.leave(item[0]):
                                with visit:
                                    _show(watch, item[0])
                        else:
                            with visit:
                                item = [await resume(given)]
                                if watch:
                                    _show(watch, item[0])
                    except StopAsyncIteration:
                        return
                    finally:
                        given = None
                    try:
                        resume, given = items.asend, (yield item.pop())
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        resume, given = items.athrow, error
            finally:
                await items.aclose()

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
