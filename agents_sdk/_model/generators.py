"""Blocks in generators. Each item may be fetched in a new context, which lacks the block's scope.

`asyncio.wait_for(anext(...))` does that before Python 3.12, and so does iterating in a thread pool.
"""

import inspect
from types import FrameType

from agents_sdk._model.run import Scope, current
from agents_sdk._model.strands import running_task
from agents_sdk._runtime.frames import frame_at
from agents_sdk._runtime.tasks import running_loop

GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_CALLS_MAX = 64

open_generators: dict[FrameType, list[Scope]] = {}


def remember(scope: Scope, generator: FrameType) -> None:
    scope.in_generator = generator
    open_generators.setdefault(generator, []).append(scope)
    scope.run.note_generator()


def forget(scope: Scope, generator: FrameType) -> None:
    scope.in_generator = None
    open_generators[generator].remove(scope)
    if not open_generators[generator]:
        del open_generators[generator]


def restore_scope() -> Scope:
    """The calling code's scope, put back in its context if a generator around it has lost it."""
    scope = current.get()
    frame = frame_at(1) if open_generators else None
    for _ in range(_CALLS_MAX):
        if frame is None or frame is scope.frame:
            break
        if inside := open_generators.get(frame):
            if not _leads_to(scope, inside[-1]) and not _runs_the_loop(frame):
                current.set(scope := inside[-1])
            break
        frame = frame.f_back
    return scope


def _leads_to(scope: Scope, block: Scope) -> bool:
    while scope is not block and scope.outer is not scope:
        scope = scope.outer
    return scope is block


def _runs_the_loop(generator: FrameType) -> bool:
    """Then the caller is one of that loop's tasks or callbacks, which may serve anyone."""
    if running_loop() is None:
        return False
    task = running_task()
    coroutine = task and task.get_coro()
    # A task that is only an `anext()` has no frame of its own.
    entry = getattr(coroutine, "cr_frame", None)
    if entry is None:
        return task is None or not generator.f_code.co_flags & inspect.CO_ASYNC_GENERATOR
    frame: FrameType | None = generator
    while frame is not None and frame is not entry:
        frame = frame.f_back
    return frame is None
