"""Where in a thread's code an exception may be raised from outside."""

import gc
import inspect
import linecache
import sys
import weakref
from collections.abc import Sequence
from functools import partial
from types import FrameType
from typing import Literal

from agents_sdk._runtime import bytecode, call_site
from agents_sdk._runtime.frames import (
    collector_paused,
    is_stdlibs,
    is_users,
    module_of,
    origin,
    stack,
)
from agents_sdk._runtime.tasks import is_loops_frame

# An exception between two lines of these can leave a lock taken or a loop wedged, for everyone.
_DELICATE_PACKAGES = {
    "_weakrefset", "anyio", "asyncio", "concurrent", "contextlib", "importlib", "_frozen_importlib",
    "queue", "threading", "weakref",
}  # fmt: skip
_DELICATE_FUNCTIONS = {
    "__aenter__", "__aexit__", "__del__", "__enter__", "__exit__", "_acquireLock", "_releaseLock",
    "_acquire_restore", "_release_save", "acquire", "release",
}  # fmt: skip
# The parts of the SDK that do a user's blocking work for them, and unwind as any library does.
_INTERRUPTIBLE = call_site.__name__, "agents_sdk.wire.", "agents_sdk.workflow."
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def may_interrupt(top: FrameType, parked: bool, is_finalizer_stuck: bool = False) -> bool:
    """`parked`: the thread has stood at this very instruction so long that it must be blocked."""
    with collector_paused():
        return _is_safe(top, parked, is_finalizer_stuck)


def _is_safe(top: FrameType, parked: bool, is_finalizer_stuck: bool) -> bool:
    frame: FrameType | None = top
    is_asyncios = False
    while frame is not None and is_stdlibs(frame):
        is_asyncios |= module_of(frame).startswith("asyncio.")
        frame = frame.f_back
    if frame is not None and _is_ours(frame):
        return False
    if is_condition_wait(top):
        return True
    if not (parked or is_finalizer_stuck) and is_in_finalizer(top):
        return False
    # The coroutine would never run, and it may be the exit of an `async with` that holds a lock.
    if not parked and bytecode.awaits_next(top):
        return False
    if module_of(top) == "selectors" and top.f_back is not None:
        top = top.f_back
    package = module_of(top).partition(".")[0]
    if top.f_code.co_name in _DELICATE_FUNCTIONS or takes_lock(top):
        # Under contention a thread can wait long for logging's lock, and get it at any moment.
        return parked and package != "logging"
    return parked or not (is_asyncios or package in _DELICATE_PACKAGES)


def is_in_finalizer(top: FrameType) -> bool:
    """Or in a profiler's hook in `gc.callbacks`. What is raised in those is only printed."""
    hooks = [_code_of(each) for each in (*gc.callbacks, weakref.finalize.__call__)]
    return any(each.f_code.co_name == "__del__" or each.f_code in hooks for each in stack(top))


def _code_of(hook: object) -> object:
    called = hook.func if isinstance(hook, partial) else hook
    return getattr(called if inspect.isroutine(called) else type(called).__call__, "__code__", None)


def would_land_badly(top: FrameType) -> bool:
    """For a thread that waits for the GIL. From Python 3.13 it takes an exception that was armed
    meanwhile only at its next check, and not where it stands."""
    return sys.version_info >= (3, 13) and bytecode.next_call_guards_something(top)


def library_at_work(frames: Sequence[FrameType], package: str) -> Literal["async", "plain", None]:
    """The kind of a library's code that runs with no user's code further in. A loop is async.

    Such code expects an exception only where it waits, and other sessions may share its state.
    One inside httpcore's `close` can deadlock that pool later, when the stream is collected.
    """
    if module_of(frames[-1]) == "selectors":
        return None
    is_librarys = False
    for frame in reversed(frames):
        if is_users(frame, package) and not is_stdlibs(frame):
            break
        is_loops = is_loops_frame(frame.f_code.co_name) and module_of(frame).startswith("asyncio.")
        if is_loops or (frame.f_code.co_flags & _ASYNC and not _is_ours(frame)):
            return "async"
        is_librarys |= origin(frame.f_code.co_filename) == "library"
    return "plain" if is_librarys and module_of(frames[-1]) != "threading" else None


def _is_ours(frame: FrameType) -> bool:
    is_sdks = origin(frame.f_code.co_filename) == "sdk"
    return is_sdks and not module_of(frame).startswith(_INTERRUPTIBLE)


def is_condition_wait(top: FrameType) -> bool:
    """Where an event, a queue or a future waits: on a private lock, and inside a `try`."""
    return top.f_code.co_name == "wait" and module_of(top) == "threading" and _calls_acquire(top)


def takes_lock(top: FrameType) -> bool:
    """Whether an exception, raised as the current call returns, could leak a lock."""
    if bytecode.enters_with_block(top):
        return True
    if module_of(top) == "threading" and top.f_code.co_name in ("wait", "_wait_for_tstate_lock"):
        return False
    return _calls_acquire(top)


def _calls_acquire(top: FrameType) -> bool:
    code = top.f_code
    if "acquire" not in code.co_names:
        return False
    line = linecache.getline(code.co_filename, top.f_lineno or 0)
    return not line or ".acquire(" in line
