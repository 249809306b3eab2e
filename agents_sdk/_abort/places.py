"""Where in a thread's code an exception may be raised from outside."""

import linecache
from types import FrameType

from agents_sdk._inspect.frames import module_of, origin

# An exception between two lines of these can leave a lock taken or a loop wedged, for everyone.
_DELICATE_PACKAGES = {
    "_weakrefset", "anyio", "asyncio", "concurrent", "contextlib", "importlib", "_frozen_importlib",
    "queue", "selectors", "threading", "weakref",
}  # fmt: skip
_DELICATE_FUNCTIONS = {
    "__aenter__", "__aexit__", "__del__", "__enter__", "__exit__", "_acquireLock", "_releaseLock",
    "_acquire_restore", "_release_save", "acquire", "release",
}  # fmt: skip


def may_interrupt(top: FrameType, parked: bool) -> bool:
    """`parked`: the thread has stood at this very instruction for a while, so it is blocked."""
    frame: FrameType | None = top
    while frame is not None and origin(frame.f_code.co_filename) == "stdlib":
        frame = frame.f_back
    if frame is not None and module_of(frame).startswith("agents_sdk._"):
        return False
    return parked or not (
        module_of(top).partition(".")[0] in _DELICATE_PACKAGES
        or top.f_code.co_name in _DELICATE_FUNCTIONS
        or takes_lock(top)
    )


def takes_lock(top: FrameType) -> bool:
    """Whether the line is a bare `acquire()`. An exception as it returns would leak the lock.

    The waits in `threading` are exempt: they acquire a private lock, inside a `try`.
    """
    if module_of(top) == "threading" and top.f_code.co_name != "acquire":
        return False
    return "acquire" in top.f_code.co_names and ".acquire(" in (
        linecache.getline(top.f_code.co_filename, top.f_lineno or 0) or ".acquire("
    )
