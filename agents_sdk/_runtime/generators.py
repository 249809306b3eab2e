"""Reaches into generators in ways that Python itself does not offer."""

import ctypes
import gc
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from types import FrameType
from typing import Any

from agents_sdk._runtime.frames import locals_of
from agents_sdk._runtime.injection import object_behind

_LINKS_MAX = 256
_DRIVERS = types.CoroutineType, types.GeneratorType, types.AsyncGeneratorType
_DRIVERS_HELPERS = {
    "anext_awaitable", "async_generator_asend", "async_generator_athrow", "cell",
    "coroutine_wrapper", "enumerate", "map",
}  # fmt: skip

# Prototypes of our own leave alone the `argtypes` that the host may have set on the shared ones.
_generator_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyFrame_GetGenerator", ctypes.pythonapi)
)
_release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("Py_DecRef", ctypes.pythonapi))
_send = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.py_object, ctypes.py_object, ctypes.POINTER(ctypes.c_void_p)
)(("PyIter_Send", ctypes.pythonapi))


def _taken(address: int | None) -> Any:
    """The object behind a new reference, which may be null."""
    if address is None:
        return None
    found = ctypes.cast(address, ctypes.py_object).value
    _release(address)
    return found


def generator_of(frame: FrameType) -> Any:
    return _taken(_generator_of(frame))


def is_read_by(coroutine: object, generator: object) -> bool:
    """Whether a suspended coroutine holds the generator, itself or through others."""
    seen, todo = {id(coroutine)}, [coroutine]
    while todo and len(seen) < _LINKS_MAX:
        for each in gc.get_referents(todo.pop()):
            if each is generator:
                return True
            is_link = type(each) in _DRIVERS or type(each).__name__ in _DRIVERS_HELPERS
            if is_link and id(each) not in seen:
                seen.add(id(each))
                todo.append(each)
    return False


def looped_over(frame: FrameType) -> list[Any]:
    """The async generators of the `async for` loops that a suspended coroutine's frame is in."""
    held = [each for each in gc.get_referents(generator_of(frame)) if inspect.isasyncgen(each)]
    # The rest are on the frame's stack of values.
    for value in list(locals_of(frame).values()) if held else ():
        if inspect.isasyncgen(value) and value in held:
            held.remove(value)
    return held


def entered_async(frame: FrameType, after: object = None) -> list[Any]:
    """What the `async with` blocks that a coroutine's frame is in have entered.

    With `after`, only those within the block of that context manager, whose exit is gated.
    """
    found: list[Any] = []
    is_within, before = after is None, None
    # The stack of values holds each block's exit method, from Python 3.14 apart from its object.
    for value in gc.get_referents(generator_of(frame)):
        is_bound = type(value) is types.MethodType
        method, manager = (value.__func__, value.__self__) if is_bound else (before, value)
        if not is_within:
            is_within = object_behind(value) is after
        elif is_within and type(method) is types.FunctionType and method.__name__ == "__aexit__":
            found.append(manager)
        before = value
    return found


@types.coroutine
def yield_from_exit() -> Generator[Any, Any, None]:
    """Makes the async generator that awaits this yield None, as `__aexit__` otherwise cannot."""

    async def one_item() -> AsyncGenerator[None, None]:
        yield None

    # Sending to it directly gives the item in the wrapper that marks a `yield`.
    source, item = one_item(), ctypes.c_void_p()
    _send(source, None, ctypes.byref(item))
    yield _taken(item.value)


def references_of_throw() -> int:
    """What `sys.getrefcount(holder[0])` gives in `hold` if nobody else has the generator."""
    holder, counts = [(each for each in "ab")], []
    next(holder[0])
    with suppress(LookupError):
        throw_and_hold(holder, LookupError(), lambda: counts.append(sys.getrefcount(holder[0])))
    return counts[0]


def throw_and_hold(holder: list[Any], error: BaseException, hold: Callable[[], None]) -> None:
    """Calls `hold` once the generator in `holder` has unwound, while it still counts as running.

    Until `hold` returns, `next` raises `ValueError`, and not the `StopIteration` of a good end.
    """
    frame = holder[0].gi_frame

    def profile(where: FrameType, event: str, _: object) -> None:
        if where is frame and event == "return":
            sys.setprofile(None)
            hold()

    sys.setprofile(profile)
    try:
        holder[0].throw(error)
    finally:
        sys.setprofile(None)
