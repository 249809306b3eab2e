"""Which of a session's recorded work some code is waiting for.

There is no list of the ways to wait. Each piece of work has handles, and its end sets off futures,
queues and events. Code waits for the work if it is parked on one of those, is blocked on a child's
pipe or pid, or is in a loop that keeps asking about it.
"""

import asyncio
import concurrent.futures
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple, TypeGuard

from agents_sdk._inspect.tasks import scope_of
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Strand, Task
from agents_sdk._model.work import Child, Job, Started, Work, tasks_of, work_of
from agents_sdk._runtime import bytecode, call_site, descriptors, futures, greenlets, processes
from agents_sdk._runtime.frames import await_chain, locals_of, module_of, origin
from agents_sdk._runtime.tasks import is_loops_frame, takes_first_result
from agents_sdk._runtime.threads import ident_of

_ITEMS_MAX = 10_000
_CAUSES_MAX = 5
# Besides the standard library, these packages implement waits of their own.
_WAITING_PACKAGES = ("anyio", "gevent", "uvloop")
_STRANDS = asyncio.Task, threading.Thread
_COLLECTIONS = list, set, tuple
_QUESTIONS = frozenset({
    "dead", "done", "exitcode", "is_alive", "join", "poll", "ready", "returncode", "stderr",
    "stdout", "wait",
})  # fmt: skip


class Waiting(NamedTuple):
    work: list[Started]
    shielded: list[Started]
    """Awaited through `asyncio.shield`, which says that it is shared."""
    strands: list[Strand]
    """Those that run `work`, and any other task or thread that is waited for."""
    needs_all: bool


class Links:
    """From each object that one can wait on to the run's work behind it. It keeps them alive."""

    def __init__(self, run: Run, through_pipes: bool = True) -> None:
        self._behind: dict[int, list[tuple[Started, bool, object]]] = defaultdict(list)
        self._run = run
        self._children: list[Child] = []
        self._unhandled: dict[Task, list[Job]] = defaultdict(list)
        for task in tasks_of(run)[:_ITEMS_MAX]:
            if not task.done():
                self._add(task, [task, *_futures_served_by(task)])
        for work in work_of(run)[:_ITEMS_MAX]:
            handles = work.handles()
            if isinstance(work, Child):
                self._children.append(work)
                handles += _streams_of(handles) if through_pipes else ()
            elif isinstance(work, Job) and not handles and not work.is_given_up:
                starter = work.starter() if callable(work.starter) else None
                if starter is not None:
                    self._unhandled[starter].append(work)
            elif work.kind == "greenlet":
                handles += [each for handle in handles for each in greenlets.woken_by(handle)]
            self._add(work, handles)

    def _add(self, started: Started, handles: Iterable[object]) -> None:
        for handle in handles:
            self._behind[id(handle)].append((started, False, handle))
            if isinstance(handle, (asyncio.Future, concurrent.futures.Future)):
                for each, is_shielded in futures.set_off_by(handle):
                    self._behind[id(each)].append((started, is_shielded, each))

    def behind(self, things: Iterable[object]) -> tuple[list[Started], list[Started]]:
        """The work behind them, and apart from it the work behind a shield."""
        found = {(each, by) for thing in things for each, by, _ in self._behind.get(id(thing), ())}
        if not found:
            return [], []
        shielded = {each for each, is_shielded in found if is_shielded}
        return [each for each, _ in found if each not in shielded], list(shielded)

    def of(self, worker: Worker) -> Waiting:
        if worker.inner_task is not None:
            return Waiting([worker.inner_task], [], [worker.inner_task], True)
        frames = _waiting_frames(worker.frames)
        held = _held_by(worker, frames)
        if worker.greenlet is not None:
            held.append(worker.greenlet.reference())
        elif isinstance(worker.strand, int) and (first := greenlets.seen(worker.strand)):
            held.append(first.reference())  # Unpatched, a thread's first greenlet waits too.
        work, shielded = self.behind(held)
        work = [each for each in work if each is not worker.strand and each is not worker.work]
        if not isinstance(worker.strand, int):
            work += self._unhandled.get(worker.strand, ())
        others = [each for each in held if issubclass(type(each), _STRANDS)]
        needs_all = not any(map(_takes_the_first, frames))
        if not (work or shielded or others):
            return Waiting([], [], [], needs_all)
        work += (each for each in others if self._was_made_here(each) and each is not worker.strand)
        strands = (_strand_of(each) for each in (*work, *others, *shielded))
        return Waiting(
            work,
            shielded,
            [each for each in dict.fromkeys(strands) if each and each != worker.strand],
            needs_all,
        )

    def _was_made_here(self, task: object) -> TypeGuard[Task]:
        """`asyncio.Task(...)` passes no hook, but its context is from where it was made."""
        run = self._run
        if not isinstance(task, asyncio.Task) or id(task) in self._behind or task is run.block.task:
            return False
        return run.block.generator is None and not task.done() and run.has_as_own(scope_of(task))

    def children_feeding(self, child: Child) -> list[Child]:
        """Those before it in a pipeline."""
        pipe = descriptors.link_of(0, child.pid) if child.pid else ""
        others = (each for each in self._children if each.pid and pipe.startswith("pipe:"))
        return [each for each in others if descriptors.link_of(1, each.pid or 0) == pipe]

    def children_blocking(
        self, thread: Worker, everyone: Callable[[], list[processes.Process]]
    ) -> list[Child]:
        """Those whose end, or whose pipe or terminal, a thread's system call waits for."""
        call = thread.system_call() if self._children and thread.thread else None
        if call is None:
            return []
        pid, watched = call.awaited_pid(), set(call.descriptors())
        for child in self._children:
            if pid and child.system_thread == thread.strand and not child.has_ended:
                child.pid, child.seen = pid, processes.process(pid)

        def blocks(child: Child) -> bool:
            if child.pid == pid or not watched.isdisjoint(child.descriptors()):
                return child.pid is not None
            if child.seen is None or not watched:
                return False
            family = [child.seen, *processes.below([child.seen.pid], everyone())]
            return bool(descriptors.at_other_end(watched, family))

        return [each for each in self._children if blocks(each)]

    def asked_about(self, places: Iterable[tuple[FrameType, int]]) -> list[Started]:
        """The work that a loop in these frames polls."""
        things: list[object] = []
        for frame, offset in places if self._behind else ():
            is_outside = origin(frame.f_code.co_filename) in ("user", "library")
            if is_outside and (loop := bytecode.loop_that_asks(frame.f_code, offset, _QUESTIONS)):
                things += _spread(bytecode.values_in(loop, frame, locals_of(frame)))
        return self.behind(things)[0]


def may_await_task(worker: Worker) -> bool:
    """For a run that has no recorded work. `asyncio.Task(...)` passes no hook."""
    for each in _held_by(worker, _waiting_frames(worker.frames)):
        if issubclass(type(each), asyncio.Task):
            return True
    return False


def awaited_when_raised(run: Run, error: BaseException | None) -> list[Started]:
    """An exception's traceback still shows the wait that it broke."""
    is_abort = run.abort.fate is not None
    # One who gives up a read has not given up the child, which may serve others.
    found: list[Started] = []
    with suppress(Exception):  # This runs as the user's block exits, which must not fail for it.
        links = Links(run, through_pipes=is_abort)
        for _ in range(_CAUSES_MAX):
            if error is None:
                break
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            found += links.behind(_held_in(_waiting_frames(frames)))[0]
            if is_abort:
                found += links.asked_about(_places_in(error))
            error = error.__cause__ or error.__context__
    return found


def is_callers_leaving(error: BaseException) -> bool:
    """Whether the block ends because its caller has gone, and with nothing put behind a shield."""
    if not isinstance(error, asyncio.CancelledError | GeneratorExit):
        return False
    return not any("shield" in frame.f_code.co_names for frame, _ in _places_in(error))


def _places_in(error: BaseException) -> Iterator[tuple[FrameType, int]]:
    entry = error.__traceback__
    while entry is not None:
        yield entry.tb_frame, entry.tb_lasti
        entry = entry.tb_next


def _waiting_frames(frames: Sequence[FrameType]) -> list[FrameType]:
    """From the innermost outwards, as far as the code that asked to wait."""
    found = []
    for frame in reversed(frames):
        code = frame.f_code
        whose = origin(code.co_filename)
        if whose == "sdk" and code.co_name == "run_work":
            break  # Further out is the pool or the thread that runs this work.
        if whose == "stdlib" or (module := module_of(frame)) == call_site.__name__:
            if is_loops_frame(code.co_name):
                break  # Further out is the event loop.
            found.append(frame)
        elif module.partition(".")[0] in _WAITING_PACKAGES:
            found.append(frame)
        elif whose != "sdk":
            break
    return found


def _held_by(worker: Worker, waiting_frames: list[FrameType]) -> list[object]:
    held = _held_in(waiting_frames)
    if not isinstance(worker.strand, int) and (waiter := futures.waiter_of(worker.strand)):
        held += futures.cancelled_with(waiter)
    return held


def _held_in(frames: Iterable[FrameType]) -> list[object]:
    held: list[object] = []
    for frame in frames:
        if frame.f_code is not call_site.invoke.__code__:
            for each in _spread(list(locals_of(frame).values())):
                held.append(each.subject if type(each) is call_site.Wait else each)
    return held


def _spread(values: Iterable[Any]) -> list[object]:
    found: list[object] = []
    for value in values:
        if type(value) in _COLLECTIONS:
            found += list(value)[:_ITEMS_MAX]
        elif type(value) is dict:
            found += *list(value)[:_ITEMS_MAX], *list(value.values())[:_ITEMS_MAX]
        else:
            found.append(value)
    return found


def _futures_served_by(task: Task) -> Iterator[object]:
    """anyio hands a thread's future to the task as an argument, not through a callback."""
    code = getattr(task.get_coro(), "cr_code", None)
    if code is not None and "anyio" in code.co_filename:
        for frame in await_chain(task)[:3]:
            if module_of(frame).startswith("anyio."):
                values = list(locals_of(frame).values())
                yield from (each for each in values if isinstance(each, concurrent.futures.Future))


def _streams_of(handles: list[object]) -> list[object]:
    streams = (vars(each).get(name) for each in handles for name in ("stdin", "stdout", "stderr"))
    return [each for each in streams if each is not None]


def _strand_of(thing: object) -> Strand | None:
    if isinstance(thing, Work):
        return thing.strand
    return ident_of(thing) if isinstance(thing, threading.Thread) else thing  # type: ignore[return-value]


def _takes_the_first(frame: FrameType) -> bool:
    if takes_first_result(frame.f_code.co_name):
        return True
    mode = locals_of(frame).get("return_when")
    return type(mode) is str and mode == "FIRST_COMPLETED"
