"""Stacks of threads and await chains of tasks, and whose code each frame is."""

import asyncio
import functools
import gc
import inspect
import opcode
import os
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, Literal

FRAMES_MAX = 2_000

frame_at = sys._getframe
"""The frame so many calls up from the caller's own."""

_YIELD_VALUE, _RESUME = opcode.opmap["YIELD_VALUE"], opcode.opmap["RESUME"]
_CAN_YIELD = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_REREADS_MAX = 5
_SDK_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STDLIB_FOLDERS = (os.path.dirname(os.__file__) + os.sep, sysconfig.get_path("stdlib") + os.sep)
_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
# Before Python 3.13, asking a running coroutine what it awaits can crash the interpreter. Only a
# running one's frame has a caller, and with no call after that test, no other thread can resume it.
_LINKS: dict[type, tuple[str, Callable[[Any, FrameType], object]]] = {
    types.CoroutineType: ("cr_frame", lambda it, frame: None if frame.f_back else it.cr_await),
    types.GeneratorType: ("gi_frame", lambda it, frame: None if frame.f_back else it.gi_yieldfrom),
    types.AsyncGeneratorType: ("ag_frame", lambda it, frame: None if frame.f_back else it.ag_await),
}
_WRAPPERS = {
    "async_generator_asend",
    "async_generator_athrow",
    "anext_awaitable",
    "coroutine_wrapper",
}


@functools.lru_cache(maxsize=4096)
def origin(file: str) -> Literal["sdk", "stdlib", "library", "user"]:
    if file.startswith(_SDK_FOLDER):
        return "sdk"
    if any(folder in file for folder in _PACKAGE_FOLDERS) or file.endswith(".pyx"):
        return "library"
    return "stdlib" if file.startswith((*_STDLIB_FOLDERS, "<frozen ")) else "user"


def calling_file(frame: FrameType | None) -> str:
    """The nearest file, from `frame` outwards, that is neither the SDK nor the standard library."""
    while frame is not None:
        if origin(file := frame.f_code.co_filename) not in ("sdk", "stdlib"):
            return file
        frame = frame.f_back
    return "<unknown>"


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_stdlibs(frame: FrameType) -> bool:
    """Also the methods that it writes for a dataclass or a named tuple, which have no file."""
    code = frame.f_code
    return (
        origin(code.co_filename) == "stdlib"
        or code.co_qualname.startswith("__create_fn__.")
        or module_of(frame).startswith("namedtuple_")
    )


def is_users(frame: FrameType, package: str) -> bool:
    whose = origin(frame.f_code.co_filename)
    return whose == "user" or (whose == "library" and module_of(frame).partition(".")[0] == package)


class Place(str):
    """`agent.py:57 in answer`. Files can share a name, so it also keeps the whole path."""

    file: str

    @classmethod
    @functools.lru_cache(maxsize=4096)
    def of(cls, file: str, line: int, function: str) -> "Place":
        place = cls(f"{os.path.basename(file)}:{line} in {function}")
        place.file = file
        return place


def place(frame: FrameType) -> str:
    return Place.of(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def users_place(frames: Sequence[FrameType], package: str) -> str | None:
    """The innermost line of the user's own code."""
    for frame in reversed(frames):
        if is_users(frame, package):
            return place(frame)
    return None


_COLLECTS_ANYWHERE = sys.version_info < (3, 12)
_pausers: set[object] = set()
_is_paused = False


class collector_paused:
    """For reading other threads' frames. Python 3.11 may collect in the middle of such a read.

    A finalizer then lets the thread leave the frame, and the process crashes or deadlocks.
    """

    def __enter__(self) -> None:
        global _is_paused
        _pausers.add(self)
        if _COLLECTS_ANYWHERE and gc.isenabled():
            _is_paused = True
            gc.disable()

    def __exit__(self, *_: object) -> None:
        _resume_collector((self,))


def _resume_collector(leaving: Iterable[object]) -> None:
    global _is_paused
    _pausers.difference_update(leaving)
    # No call comes between the test and the switch, so no other thread can.
    if _is_paused and not _pausers:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _resume_collector(_pausers))


def top_frames() -> dict[int, FrameType]:
    with collector_paused():
        return sys._current_frames()


def stack(top: FrameType | None) -> list[FrameType]:
    """Outermost first, like every list of frames here."""
    frames: list[FrameType] = []
    with collector_paused():
        while top is not None and len(frames) < FRAMES_MAX:
            frames.append(top)
            top = top.f_back
    frames.reverse()
    return frames


def thread_stacks(leaving_out: int | None = None) -> dict[int, list[FrameType]]:
    """A coroutine or generator that yields while its stack is read loses its callers."""
    stacks = {ident: stack(top) for ident, top in top_frames().items() if ident != leaving_out}
    try:
        for _ in range(_REREADS_MAX):
            cut = {ident for ident, each in stacks.items() if each[0].f_code.co_flags & _CAN_YIELD}
            if not cut:
                break
            stacks |= {ident: stack(top) for ident, top in top_frames().items() if ident in cut}
        return stacks
    finally:
        del stacks  # It may hold this very frame, and the cycle would keep every frame alive.


def locals_of(frame: FrameType) -> Mapping[str, Any]:
    with collector_paused():
        return frame.f_locals


def error_handled_by(thread: int) -> object:
    """The exception whose `except`, `finally` or `__exit__` the thread is in, if any."""
    with collector_paused():
        found: object = sys._current_exceptions().get(thread)
    return found[1] if isinstance(found, tuple) else found  # A tuple in Python 3.11.


def is_at_yield(frame: FrameType) -> bool:
    """Whether a generator is parked at a `yield`, and neither runs nor awaits."""
    code, at = frame.f_code.co_code, frame.f_lasti
    if code[at] == _YIELD_VALUE:
        at += 2
    # The low bits of RESUME's argument tell a `yield` (1) or `yield from` (2) from an `await`.
    return code[at] == _RESUME and code[at + 1] & 3 in (1, 2)


def _driven_by_hand(generator: object, frame: FrameType) -> object:
    """An `__await__` may call `send` on what it wraps, as Google's ADK does for a whole run."""
    if frame.f_code.co_name != "__await__" or frame.f_back:
        return None
    held = gc.get_referents(generator)
    return next((each for each in held if type(each).__name__ in _WRAPPERS), None)


def await_chain(task: asyncio.Task[Any]) -> list[FrameType]:
    """All of a suspended task's frames, where `Task.get_stack` gives only the first."""
    with collector_paused():
        return _frames_from(task.get_coro())


def _frames_from(link: object) -> list[FrameType]:
    frames: list[FrameType] = []
    while link is not None and len(frames) < FRAMES_MAX and not isinstance(link, asyncio.Future):
        if known := _LINKS.get(type(link)):
            frame_name, awaited_by = known
            if (frame := getattr(link, frame_name)) is None:
                break
            frames.append(frame)
            awaited = awaited_by(link, frame)
            link = _driven_by_hand(link, frame) if awaited is None else awaited
        elif type(link).__name__ in _WRAPPERS:
            # These have no attribute that leads to the generator they drive.
            link = next(iter(gc.get_referents(link)), None)
        else:
            break
    return frames
