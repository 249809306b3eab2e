"""What a thread's frames reveal: the pool job it runs, and what it waits for."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import Context
from dataclasses import dataclass
from types import FrameType
from typing import Any

from agents_sdk._inspect.frames import locals_of, module_of
from agents_sdk._state import NOWHERE, Scope, Task, current

# A runner is this near the bottom of its thread's stack.
_RUNNER_DEPTH_MAX = 8
_POOL_MODULES = ("concurrent.futures.thread", "anyio._backends._asyncio")


@dataclass(frozen=True)
class Job:
    """A call that a thread is making for someone else."""

    scope: Scope
    future: Future[Any] | None
    depth: int
    """How many of the thread's frames are the runner's own."""


def is_pool_frame(frame: FrameType) -> bool:
    return module_of(frame) in _POOL_MODULES


def job_of(frames: Sequence[FrameType]) -> Job | None:
    for depth, frame in reversed(list(enumerate(frames[:_RUNNER_DEPTH_MAX], start=1))):
        if frame.f_code.co_name != "run":
            continue
        module = module_of(frame)
        if module not in (*_POOL_MODULES, "threading"):
            continue
        names = locals_of(frame)
        runner = names.get("self")
        future = getattr(runner, "future", None)
        if isinstance(future, Future):
            if not future.running():
                return None
            # Python 3.14 keeps the call in a tuple.
            call = getattr(runner, "fn", None) or getattr(runner, "task", [None])[0]
            return Job(_scope_declared(frames[depth:]) or _scope_entered_by(call), future, depth)
        scope = _scope_entered_by(names.get("context") or getattr(runner, "_target", None))
        if scope is not NOWHERE:
            return Job(scope, None, depth)
    return None


def work_for(scope: Scope, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Shows whose job this is, where a library has hidden the context from `job_of`."""
    return call(*args, **kwargs)


def _scope_declared(frames: Sequence[FrameType]) -> Scope | None:
    declaring = (each for each in frames[:_RUNNER_DEPTH_MAX] if each.f_code is work_for.__code__)
    return next((locals_of(each).get("scope") for each in declaring), None)


def _scope_entered_by(call: object) -> Scope:
    while isinstance(call, functools.partial):
        call = call.func
    context = call if isinstance(call, Context) else getattr(call, "__self__", None)
    if not isinstance(context, Context):
        return NOWHERE
    try:
        context.run(int)
    except RuntimeError:  # Already entered, so the call is under way.
        return context.get(current, NOWHERE)
    return NOWHERE


def waiters_of(job: Future[Any]) -> int:
    """How many threads and asyncio futures wait for the job's result."""
    callbacks = list(getattr(job, "_done_callbacks", ()))
    wrapped = sum(getattr(each, "__name__", "") == "_call_set_state" for each in callbacks)
    return len(getattr(job._condition, "_waiters", ())) + len(job._waiters) + wrapped


def loop_task(frames: Sequence[FrameType]) -> Task | None:
    """The task that `asyncio.run` or `run_until_complete` is driving in these frames."""
    for frame in frames:
        name = frame.f_code.co_name
        if name in ("run", "run_until_complete") and module_of(frame).startswith("asyncio."):
            task = locals_of(frame).get("task" if name == "run" else "future")
            if isinstance(task, asyncio.Task) and not task.done():
                return task
    return None
