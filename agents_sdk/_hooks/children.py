"""Child processes, however they are started."""

import functools
import weakref
from typing import Any

from agents_sdk._model.owner import new_work
from agents_sdk._model.work import Child, carried
from agents_sdk._runtime import processes
from agents_sdk._runtime.call_site import invoke
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk._runtime.patches import Function

by_pid: weakref.WeakValueDictionary[int, Child] = weakref.WeakValueDictionary()


def _record(pid: int | None, handle: object = None) -> None:
    if pid is None or (child := new_work(Child)) is None:
        return
    seen = processes.process(pid)
    # One start may pass through several hooks, as asyncio's does through `Popen`.
    known = by_pid.get(pid)
    if known is not None and (seen is None or (known.seen and known.seen.started == seen.started)):
        child = known
    else:
        child.pid, child.seen, by_pid[pid] = pid, seen, child
    if handle is not None:
        child.references += (weakref.ref(handle),)
    child.record()


def with_pid(method: Function) -> Function:
    """For the method after which an object has its child's `pid`."""

    @functools.wraps(method)
    def hooked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        _record(getattr(self, "pid", None), self)
        return result

    return hooked


def spawn(function: Function) -> Function:
    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        _record(pid := function(*args, **kwargs))
        return pid

    return hooked


def system(function: Function) -> Function:
    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if (child := new_work(Child)) is None:
            return function(*args, **kwargs)
        child.system_thread = running_thread()
        child.record()
        try:
            return invoke(function, args, kwargs)
        finally:
            child.has_ended = child.seen is None

    return hooked


def after_fork_in_parent() -> None:
    """A wrapper around `os.fork` would change the line that its warning points to."""
    if new_work(Child) is not None and (pids := processes.children_of_thread()):
        _record(pids[-1])


def after_fork_in_child() -> None:
    carried.set(None)
