"""The exit of an aborted block, where whatever is unwinding becomes `SessionAborted`."""

import asyncio
import concurrent.futures
import inspect
from contextlib import suppress
from types import FrameType

from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._model.abort import CANCEL_MESSAGE, Stop
from agents_sdk._model.attempts import attempts_around
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Task, running_task
from agents_sdk._model.work import Child
from agents_sdk._runtime import bytecode, generators
from agents_sdk._runtime.frames import frame_at
from agents_sdk._runtime.tasks import has_cancel_pending, running_loop

_CHAIN_MAX = 100


def outcome(run: Run, stop: Stop, error: BaseException | None) -> BaseException:
    """What must leave the block in place of `error`. Takes back our own cancels, and only those."""
    task = running_task()
    if task is not None:
        for _ in range(stop.cancels.pop(task, 0)):
            task.uncancel()

    if isinstance(error, (GeneratorExit, KeyboardInterrupt, SystemExit)):
        return error
    if isinstance(error, BaseExceptionGroup):
        _, rest = error.split((Abort, asyncio.CancelledError, SessionAborted))
        if rest is not None and not isinstance(rest, Exception):
            return rest
        error = rest or error
    if task is not None and (cancel := _foreign_cancel(run, stop, task, error)):
        return cancel
    if _enclosed_by_abort(run, task):
        return error if isinstance(error, asyncio.CancelledError | Abort) else Abort()

    aborted = stop.error(run.options.id)
    aborted.__cause__ = error
    return aborted


def _enclosed_by_abort(run: Run, task: Task | None) -> bool:
    """Whether an aborted run, or a stopped step, is further out on this same task or thread."""
    if run.parent is None and run.role == "session":
        return False
    return any(
        outer.stop is not None
        and not outer.closed
        and not outer.abort.shields
        and not outer.suspended
        and outer.root.strand == (task or run.block.thread)
        for outer in (*run.lineage(), *attempts_around(run.root))
    )


def _foreign_cancel(
    run: Run, stop: Stop, task: Task, error: BaseException | None
) -> asyncio.CancelledError | None:
    """A cancel by someone else that is unwinding the block too, and must win.

    The count alone cannot tell: before Python 3.13, a TaskGroup whose child fails leaves it high.
    """
    at_entry = run.block.cancelling_at_entry if task is run.block.task else 0
    if task.cancelling() <= at_entry:
        return None
    came_after_ours = task.cancelling() > stop.cancelling_before.get(task, task.cancelling())
    for _ in range(_CHAIN_MAX):
        if isinstance(error, asyncio.CancelledError):
            if came_after_ours or error.args != (CANCEL_MESSAGE,):
                return error
        elif not isinstance(error, Abort):
            break
        error = error.__context__
    return None


def _has_things_to_end(run: Run, stop: Stop) -> bool:
    if run.abort.releases or stop.ends_children:
        return True
    return bool(waited_for := run.owned.waited_for) and any(type(e) is Child for e in waited_for)


def wait_for_releases(run: Run, stop: Stop) -> None:
    """So that `except SessionAborted` finds things released. A loop's thread must not wait."""
    if _has_things_to_end(run, stop) and running_loop() is None and (done := stop.when_released()):
        concurrent.futures.wait([done], stop.grace)


async def nothing() -> None:
    pass


async def drop_passed_on_cancel(run: Run, task: Task | None) -> None:
    """A TaskGroup may have passed our cancel on once more, to arrive at the next await."""
    if task and has_cancel_pending(task) and task.cancelling() <= run.block.cancelling_at_entry:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)


async def wait_then_raise(run: Run, stop: Stop, leaving: BaseException) -> None:
    task = running_task()
    if isinstance(leaving, SessionAborted):
        await drop_passed_on_cancel(run, task)
    may_wait = _has_things_to_end(run, stop) and isinstance(leaving, (SessionAborted, Abort))
    if may_wait and (done := stop.when_released()):
        await asyncio.wait([asyncio.wrap_future(done)], timeout=stop.grace)
    if task is not None and task is stop.unwinder and _only_catches(frame_at(1)):
        # The block has let go of everything, and its error is kept for the reader's next read.
        stop.waits_for_reader, stop.unwinder = True, None
        await generators.yield_from_exit()
    try:
        raise leaving
    finally:
        del leaving  # Its traceback has this frame, and the cycle would wait for the collector.


def _only_catches(frame: FrameType) -> bool:
    """Whether this is a generator with no clean-up outside the block that it is leaving."""
    handlers = bytecode.handlers_at(frame.f_code, frame.f_lasti)
    is_generator = frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR
    return bool(is_generator) and all(kind == "except" for kind in handlers)
