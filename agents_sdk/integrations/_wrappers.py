"""Wraps a library's function in a watch, keeping its kind: plain, async, or either generator."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, closing, nullcontext
from typing import Any

from agents_sdk.integrations._blind_spots import Excused
from agents_sdk.integrations._calls import Visit, place_of
from agents_sdk.integrations._watches import Watch

Function = Callable[..., Any]
Start = Callable[..., Watch | None]
Wrap = Callable[[Function], Function]

_END = object()


def watched(integration: str, start: Start) -> Wrap:
    """In a session, `start` gets the call's `Place` and then its arguments."""
    return lambda original: functools.wraps(original)(around(original, starter(integration, start)))


def starter(integration: str, start: Start) -> Start:
    def begin(*args: Any, **kwargs: Any) -> Watch | None:
        with Excused(integration):
            place = place_of(integration)
            return place and start(place, *args, **kwargs)
        return None

    return begin


def around(original: Function, begin: Start) -> Function:
    if inspect.isasyncgenfunction(original):
        return around_async_items(original, begin)
    if inspect.isgeneratorfunction(original):
        return around_items(original, begin)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if (watch := begin(*args, **kwargs)) is None:
            return await original(*args, **kwargs)
        with watch, Visit(watch.call):
            watch.result = result = await original(*args, **kwargs)
        return result

    def call(*args: Any, **kwargs: Any) -> Any:
        if (watch := begin(*args, **kwargs)) is None:
            return original(*args, **kwargs)
        with watch, Visit(watch.call):
            watch.result = result = original(*args, **kwargs)
        return result

    return call_async if inspect.iscoroutinefunction(original) else call


def around_items(original: Function, begin: Start) -> Function:
    def stream(*args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        if (watch := begin(*args, **kwargs)) is None:
            yield from original(*args, **kwargs)
            return
        with watch, closing(original(*args, **kwargs)) as items:
            while True:
                with Visit(watch.call):
                    if (item := next(items, _END)) is _END:
                        return
                    _show(watch, item)
                yield item

    return stream


def around_async_items(original: Function, begin: Start) -> Function:
    async def stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        watch = begin(*args, **kwargs)
        with watch or nullcontext():
            async with aclosing(original(*args, **kwargs)) as items:
                read: Function = _first_read
                while True:
                    with Visit(watch.call if watch else None):
                        if (item := await read(items, _END)) is _END:
                            return
                        if watch:
                            _show(watch, item)
                    read = anext
                    yield item

    return stream


def _first_read(items: AsyncGenerator[Any, None], default: object, /) -> Awaitable[Any]:
    """Keeps it from the loop, which would close it and its wrapper at once and log the clash."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return anext(items, default)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _show(watch: Watch, item: object) -> None:
    with Excused(watch.place.integration):
        watch.saw(item)
