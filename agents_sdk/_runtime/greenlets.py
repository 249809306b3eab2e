"""Greenlets. One of gevent's counts as a thread, and any other as part of the thread it runs on."""

import ctypes
import gc
import sys
import threading
import weakref
from collections.abc import Callable
from contextvars import Context
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

_LINK_DEPTH_MAX = 5
_TRAVERSE_SLOT = 71

_Visit = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
_Traverse = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _Visit, ctypes.c_void_p)
_slot_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)
_modules = sys.modules


class Seen(NamedTuple):
    reference: weakref.ref[Any]
    thread: int
    """The operating system's thread that it runs on."""
    hub: Any
    """None for a thread's first greenlet outside gevent."""


_seen: dict[int, Seen] = {}


def running_thread() -> int:
    """Names the calling thread or gevent greenlet, so that `seen` can find it from elsewhere."""
    ident = threading.get_ident()
    # The module lacks it while it is being imported.
    if "greenlet" not in _modules or not (
        getcurrent := getattr(_modules["greenlet"], "getcurrent", None)
    ):
        return ident
    this = getcurrent()
    # Once gevent has patched threading, a thread's identifier is its greenlet's.
    if ident == id(this) or isinstance(this, getattr(_modules.get("gevent"), "Greenlet", ())):
        return note_gevents(this)
    while this.parent is not None:
        this = this.parent
    _note(ident, this, None)
    return ident


def note_gevents(greenlet: Any) -> int:
    _note(id(greenlet), greenlet, _modules["gevent"].get_hub())
    return id(greenlet)


def _note(ident: int, greenlet: Any, hub: Any) -> None:
    before = _seen.get(ident)
    if before is None or before.reference() is not greenlet:
        _seen[ident] = Seen(weakref.ref(greenlet, partial(_forget, ident)), native_thread(), hub)


def _forget(ident: int, reference: weakref.ref[Any]) -> None:
    if (before := _seen.get(ident)) is not None and before.reference is reference:
        _seen.pop(ident, None)


def native_thread() -> int:
    original = getattr(_modules.get("gevent.monkey"), "get_original", None)
    return threading.get_ident() if original is None else int(original("_thread", "get_ident")())


def seen(ident: int) -> Seen | None:
    return _seen.get(ident)


def hub_sleep() -> Callable[[float], object] | None:
    """gevent's `sleep`, if this thread has a hub. Unpatched, any other wait would block that."""
    find = getattr(_modules.get("gevent._hub_local"), "get_hub_if_exists", None)
    return _modules["gevent"].sleep if find is not None and find() is not None else None


def parked_frame(found: Seen) -> FrameType | None:
    """Where the greenlet has switched away. None while it runs, and once it has ended."""
    frame: FrameType | None = getattr(found.reference(), "gr_frame", None)
    return frame


def throw(found: Seen, error: type[BaseException], may_throw: Callable[[FrameType], bool]) -> None:
    """Raises `error` in the greenlet from its hub, where it certainly stands still."""

    def in_hub() -> None:
        greenlet: Any = found.reference()
        if (frame := parked_frame(found)) is not None and may_throw(frame):
            greenlet.throw(error)

    found.hub.loop.run_callback_threadsafe(in_hub)


def quiet(kind: type[BaseException]) -> type[BaseException]:
    """The same exception, as one that gevent does not print."""
    return type(kind.__name__, (kind, _modules["greenlet"].GreenletExit), {})


def woken_by(greenlet: Any) -> list[object]:
    """The greenlets that gevent resumes when this one ends."""
    found: list[object] = []
    level = [each for each in _fields_of(greenlet) if type(each) is list]
    for _ in range(_LINK_DEPTH_MAX):
        things = gc.get_referents(*level)
        found += (each for each in things if isinstance(each, _modules["greenlet"].greenlet))
        level = [each for each in things if _is_link(each)]
    return found


def _fields_of(greenlet: Any) -> list[object]:
    """`gc.get_referents` skips a greenlet that has started, so this asks its type directly."""
    fields: list[object] = []

    def visit(field: object, _: int) -> int:
        fields.append(field)
        return 0

    _Traverse(_slot_of(type(greenlet), _TRAVERSE_SLOT))(greenlet, _Visit(visit), None)
    return fields


def _is_link(thing: object) -> bool:
    kind = type(thing)
    if kind.__name__ in ("list", "method", "builtin_function_or_method"):
        return True
    return str(kind.__module__).startswith("gevent.") and kind.__name__.lstrip("_").startswith(
        ("Wait", "MultipleWait", "Notifier", "Event", "AsyncResult")
    )


def context_of(greenlet: Any) -> Context:
    """Of one that has not started."""
    if greenlet.gr_context is None:
        greenlet.gr_context = Context()
    context: Context = greenlet.gr_context
    return context
