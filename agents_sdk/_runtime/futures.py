"""What the end of a task or a future sets off, read from its callbacks."""

import asyncio
import concurrent.futures
import functools
import gc
from collections.abc import Callable, Iterator
from contextvars import Context
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

_CALLBACKS_MAX = 1_000
_LINKS_MAX = 64
_WAITABLE_PACKAGES = {"_asyncio", "anyio", "asyncio", "concurrent", "queue", "threading"}

AnyFuture = asyncio.Future[Any] | concurrent.futures.Future[Any]
_FUTURES = asyncio.Future, concurrent.futures.Future
_NOT_WAITABLE = asyncio.Task, asyncio.AbstractEventLoop, asyncio.Handle
_METHODS = BuiltinMethodType, MethodType


def waiter_of(task: asyncio.Task[Any]) -> asyncio.Future[Any] | None:
    return getattr(task, "_fut_waiter", None)


def callbacks_of(future: AnyFuture) -> list[tuple[Any, Context | None]]:
    if isinstance(future, asyncio.Future):
        return list(getattr(future, "_callbacks", None) or ())[:_CALLBACKS_MAX]
    return [(each, None) for each in list(getattr(future, "_done_callbacks", ()))]


def wakes(callback: object) -> asyncio.Task[Any] | None:
    """The task that awaits a future directly, if this is its callback."""
    task = callback.__self__ if isinstance(callback, _METHODS) else None
    return task if isinstance(task, asyncio.Task) else None


def has_one_awaiter(future: asyncio.Future[Any]) -> bool:
    """Whether it is a plain future that one task awaits, and that sets off nothing else."""
    callbacks = getattr(future, "_callbacks", None) if type(future) is asyncio.Future else None
    return callbacks is not None and len(callbacks) == 1 and wakes(callbacks[0][0]) is not None


def cancel_and_wake(task: asyncio.Task[Any], message: str) -> Callable[[], object] | None:
    """For a callback of the task's loop. The result, if any, must be called, and runs the task.

    The loop would run it only after three system calls, each of which may lose the GIL.
    """
    waiter = waiter_of(task)
    if waiter is None or waiter.done() or not has_one_awaiter(waiter):
        task.cancel(message)
        return None
    ((wake_up, context),) = callbacks_of(waiter)
    waiter.remove_done_callback(wake_up)
    task.cancel(message)
    if not waiter.done():  # A task of some other make.
        waiter.add_done_callback(wake_up, context=context)
        return None
    return functools.partial((context or Context()).run, wake_up, waiter)


def set_off_by(future: AnyFuture) -> Iterator[tuple[object, bool]]:
    """The futures, queues, events and task groups that hear of its end, however they were linked.

    With each comes whether `asyncio.shield` stands between.
    """
    seen, todo = {id(future)}, [(future, False)]
    while todo and len(seen) < _LINKS_MAX:
        source, was_shielded = todo.pop()
        for callback, _ in callbacks_of(source):
            is_shielded = was_shielded or _name(callback).startswith("shield.")
            for each in _bound_to(callback):
                if id(each) not in seen and _is_waitable(each):
                    seen.add(id(each))
                    yield each, is_shielded
                    if isinstance(each, _FUTURES):
                        todo.append((each, is_shielded))


def _name(callback: object) -> str:
    return callback.__qualname__ if isinstance(callback, FunctionType) else ""


def _bound_to(callback: object, depth: int = 3) -> Iterator[object]:
    parts: list[object] = []
    if isinstance(callback, functools.partial):
        parts = [callback.func, *callback.args, *callback.keywords.values()]
    elif isinstance(callback, _METHODS):
        parts = [callback.__self__]
    elif isinstance(callback, FunctionType):
        parts = gc.get_referents(*callback.__closure__ or ())
    for part in parts:
        yield part
        if depth:
            yield from _bound_to(part, depth - 1)


def _is_waitable(thing: object) -> bool:
    kind = type(thing)
    if issubclass(kind, _NOT_WAITABLE):
        return False
    package = str(kind.__module__).partition(".")[0]
    return issubclass(kind, _FUTURES) or package in _WAITABLE_PACKAGES


def cancelled_with(future: asyncio.Future[Any]) -> list[AnyFuture]:
    """The future, and all that its `cancel` would pass the cancel on to, short of other tasks'."""
    if future.done():
        return []
    found: list[AnyFuture] = [future]
    if has_one_awaiter(future):
        return found
    for child in list(getattr(future, "_children", None) or ())[:_CALLBACKS_MAX]:
        found += cancelled_with(child)
    for callback, _ in callbacks_of(future):
        if _name(callback).endswith("._call_check_cancel"):
            linked = _bound_to(callback, depth=0)
            found += (each for each in linked if isinstance(each, concurrent.futures.Future))
    return found


def can_hold(task: asyncio.Task[Any]) -> bool:
    """Not if it is about to run."""
    return bool(_wake_ups(task))


def _wake_ups(task: asyncio.Task[Any]) -> list[tuple[Any, Context | None]]:
    waiter = waiter_of(task)
    return [each for each in callbacks_of(waiter) if wakes(each[0]) is task] if waiter else []


def cancel_and_hold(task: asyncio.Task[Any], message: str, alone: bool) -> Callable[[], None]:
    """Cancels a task that is not done, which hears of that only once the result has been called.

    If `alone`, the future that it awaits is not cancelled. Call both from the task's loop.
    """
    waiter: Any = waiter_of(task)
    wake_ups = _wake_ups(task)
    source = task.get_loop().create_future() if alone and wake_ups else waiter
    for callback, _ in wake_ups:
        waiter.remove_done_callback(callback)
    if source is not waiter:
        if not isinstance(waiter, asyncio.Task):
            # Or asyncio would log the error of a `gather` that nobody awaits any more.
            waiter.add_done_callback(lambda _: waiter.cancelled() or waiter.exception())
        # `Task.cancel` must run, since it alone counts the cancel. It looks the method up by name.
        waiter.cancel = source.cancel

    def resume() -> None:
        while wake_ups:
            callback, context = wake_ups.pop()
            source.add_done_callback(callback, context=context)

    try:
        task.cancel(message)
    finally:
        if source is not waiter:
            del waiter.cancel
    return resume
