"""Which other tasks and threads a task or thread is waiting for."""

import asyncio
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from types import FrameType
from typing import Any, NamedTuple

from agents_sdk._inspect import tasks, threads
from agents_sdk._inspect.frames import locals_of, module_of, stack, top_frames
from agents_sdk._state import Strand

_AWAITED_MAX = 1_000

# The standard ways to wait for others, and the variable that says for whom.
_WAITS = {
    ("asyncio.tasks", "_wait"): "fs",
    ("asyncio.tasks", "wait_for"): "fut",
    ("asyncio.tasks", "_wait_for_one"): "todo",
    ("asyncio.taskgroups", "__aexit__"): "self",
    ("asyncio.taskgroups", "_aexit"): "self",
    ("anyio._backends._asyncio", "__aexit__"): "self",
    ("anyio._backends._asyncio", "run_sync_in_worker_thread"): "worker",
    ("concurrent.futures._base", "result"): "self",
    ("concurrent.futures._base", "wait"): "fs",
    ("concurrent.futures._base", "as_completed"): "pending",
    ("threading", "join"): "self",
}
_MAP = "concurrent.futures._base", "result_iterator"

Delegate = Strand | Future[Any]
"""A future stands for the thread that runs its job."""


class Delegation(NamedTuple):
    to: list[Delegate]
    needs_all: bool = True
    """False if the first of them to finish ends the wait."""
    is_shielded: bool = False


def delegation(strand: Strand, frames: Sequence[FrameType]) -> Delegation:
    if not isinstance(strand, int) and (direct := list(tasks.awaited_by(strand))):
        return Delegation(list(direct))
    if not isinstance(strand, int) and (shielded := list(tasks.shielded_by(strand))):
        return Delegation(list(shielded), is_shielded=True)
    for frame in frames[-3:]:
        if frame.f_code.co_name == "shutdown" and module_of(frame) == "concurrent.futures.thread":
            return Delegation(list(_jobs_in(locals_of(frame)["self"])))
    for frame in reversed(frames[-3:]):
        name = frame.f_code.co_name
        if variable := _WAITS.get((module_of(frame), name)):
            names = locals_of(frame)
            subject = names.get(variable, getattr(names.get("self"), "_todo", None))
            if name == "result" and (rest := _rest_of_map(frames)):
                subject = [subject, *rest]
            first_will_do = names.get("return_when") == "FIRST_COMPLETED" or variable in (
                "todo",
                "pending",
            )
            return Delegation(
                list(_delegates(getattr(subject, "_tasks", subject))), not first_will_do
            )
    return Delegation([])


def _rest_of_map(frames: Sequence[FrameType]) -> list[object]:
    """`Executor.map` waits for one job at a time, and keeps the others in reverse order."""
    for frame in frames[-4:]:
        if (module_of(frame), frame.f_code.co_name) == _MAP:
            return list(locals_of(frame).get("fs", ()))[::-1]
    return []


def _jobs_in(pool: Any) -> Iterable[Delegate]:
    """The end of a pool's `with` block waits for every job, not just for the thread it joins."""
    tops = top_frames()
    for thread in list(pool._threads):
        job = threads.job_of(stack(tops[thread.ident])) if thread.ident in tops else None
        if job and job.future:
            yield job.future


def _delegates(subject: object) -> Iterable[Delegate]:
    many = list(subject)[:_AWAITED_MAX] if isinstance(subject, set | list | tuple) else [subject]
    for each in many:
        if isinstance(each, threading.Thread) and each.ident is not None:
            yield each.ident
        elif isinstance(each, asyncio.Future):
            yield from tasks.behind(each)
        elif isinstance(each, Future) and not each.done():
            yield each
