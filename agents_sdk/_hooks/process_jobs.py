"""The jobs of process pools, and of `multiprocessing`'s pools of processes and of threads."""

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from agents_sdk._abort import main_thread, timeouts
from agents_sdk._abort.process_jobs import error_in, note_of
from agents_sdk._errors import Abort
from agents_sdk._hooks.threads import aborted_error, queue, run_job
from agents_sdk._model.owner import for_nobody, new_work
from agents_sdk._model.work import Batch, Job
from agents_sdk._runtime import pools
from agents_sdk._runtime.call_site import invoke
from agents_sdk._runtime.patches import Function
from agents_sdk._util.callback_threads import rest

_GIVE_WAY_SECONDS = 0.05

TurnOn = Callable[[], None]
"""Puts the hooks into a worker. It pickles by name."""


def _in_worker(turn_on: TurnOn, token: str, function: Function, /, *args: Any, **kw: Any) -> Any:
    note = note_of(token)
    if note.exists():
        raise error_in(note)

    def give_way(_: FrameType) -> None:
        if note.exists():
            rest(_GIVE_WAY_SECONDS)

    turn_on()
    main_thread.listeners.append(give_way)
    try:
        return timeouts.call_until(note.exists, functools.partial(invoke, function, args, kw))
    except timeouts.Interrupted:
        raise error_in(note) from None
    finally:
        main_thread.listeners.remove(give_way)


def submit(turn_on: TurnOn, original: Function) -> Function:
    @functools.wraps(original)
    def hooked(self: Any, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
        if (job := new_work(Job)) is None:
            return original(self, fn, *args, **kwargs)
        job.token, job.executor = os.urandom(16).hex(), self
        call = functools.partial(_in_worker, turn_on, job.token, fn)
        with for_nobody():
            job.future = future = original(self, call, *args, **kwargs)
        queue(job, self)
        future.add_done_callback(lambda _: job.end())
        return future

    return hooked


def pool_request(turn_on: TurnOn, original: Function) -> Function:
    """For the methods through which `apply`, `map` and `imap` hand a function to a `Pool`."""

    @functools.wraps(original)
    def hooked(self: Any, func: Function, *args: Any, **kwargs: Any) -> Any:
        if (batch := new_work(Batch)) is None:
            return original(self, func, *args, **kwargs)
        if isinstance(self, sys.modules["multiprocessing.pool"].ThreadPool):
            call = functools.partial(_in_thread, batch, func)
        else:
            batch.token = os.urandom(16).hex()
            call = functools.partial(_in_worker, turn_on, batch.token, func)
        before, batch.executor = set(pools.open_requests(self)), self
        result = original(self, call, *args, **kwargs)
        # `imap` may hide its request in a generator.
        request = pools.request_of(result)
        batch.requests = set(pools.open_requests(self)) - before if request is None else {request}
        batch.record()
        return result

    return hooked


def _in_thread(batch: Batch, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    job = Job(batch.scope, batch.runs)
    job.starter, job.is_dropped, job.is_clean_up = (
        batch.starter,
        batch.is_dropped,
        batch.is_clean_up,
    )
    job.executor = batch.executor
    job.record()
    try:
        return run_job(job, function, *args, **kwargs)
    except Abort as error:  # Any other kind of exception would end the pool's thread.
        raise aborted_error(job) or error from error
