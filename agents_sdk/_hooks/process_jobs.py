"""The jobs of process pools. Killing a worker would break its pool, so the job is interrupted."""

import functools
import os
from typing import Any

from agents_sdk._abort.process_jobs import run_job
from agents_sdk._hooks.threads import queue
from agents_sdk._model.owner import NOBODY, new_work
from agents_sdk._model.work import Job, carried
from agents_sdk._runtime.patches import Function


def submit(original: Function) -> Function:
    @functools.wraps(original)
    def hooked(self: Any, fn: Function, /, *args: Any, **kwargs: Any) -> Any:
        if (job := new_work(Job)) is None:
            return original(self, fn, *args, **kwargs)
        job.token = os.urandom(16).hex()
        token = carried.set(NOBODY)
        try:
            future = original(self, functools.partial(run_job, job.token, fn), *args, **kwargs)
        finally:
            carried.reset(token)
        job.future = future
        job.executor = self
        queue(job, self)
        future.add_done_callback(lambda _: job.end())
        return future

    return hooked
