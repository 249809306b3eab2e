"""RQ, whose usual worker forks a process, the work horse, for each job."""

import asyncio
import functools
from typing import Any

from rq import get_current_job, worker
from rq.job import Job

from agents_sdk._hosts.jobs.sessions import Host, JobFacts
from agents_sdk._runtime.call_site import invoke
from agents_sdk._runtime.patches import Function

_OUTCOMES = "handle_job_success", "handle_job_failure", "handle_job_retry"


def _hook() -> None:
    HOST.patches.method(Job, "perform", _in_session)
    for name in _OUTCOMES:
        for owner in worker.Worker.__mro__:
            if name in vars(owner):
                HOST.patches.method(owner, name, _then_close)
                break
    if (job := get_current_job()) is not None:
        HOST.patches.method(Job, "func", functools.partial(_in_late_session, job))


def _facts(job: Any) -> JobFacts:
    return JobFacts(job.id, job.func_name, job.origin, getattr(job, "repeats_left", None))


def _in_session(perform: Function) -> Function:
    @functools.wraps(perform)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        return HOST.call(_facts(self), perform, (self, *args), kwargs)

    return hooked


def _in_late_session(job: Any, func: Any) -> Any:
    """`rq worker` imports a job's module, which may call `watch_jobs`, only inside `perform`.

    RQ then reads the job's function once more, to call it.
    """

    def finished(function: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = invoke(function, args, kwargs)
        return asyncio.run(result) if asyncio.iscoroutine(result) else result

    def read(self: Any) -> Any:
        nonlocal job
        function = func.fget(self)
        if self is not job or function is None:
            return function
        job = None
        return lambda *args, **kwargs: HOST.call(_facts(self), finished, (function, *args), kwargs)

    return property(read, func.fset)


def _then_close(handle: Function) -> Function:
    @functools.wraps(handle)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return handle(self, *args, **kwargs)
        finally:
            if self.is_horse:
                HOST.close_watchdog()

    return hooked


HOST = Host(_hook)
