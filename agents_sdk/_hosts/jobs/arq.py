"""arq, which runs a job again only if it was cancelled or asks for that."""

import copy
import functools
from typing import Any

from arq.worker import Retry, Worker

from agents_sdk._errors import SessionAborted
from agents_sdk._hosts.jobs.sessions import Host, JobFacts
from agents_sdk._hosts.templates import fitted
from agents_sdk._runtime.patches import Function

# Another try would undo what someone decided.
_FINAL_REASONS = "operator", "budget_exhausted"


def _hook() -> None:
    HOST.patches.method(Worker, "run_job", _watching)


def _watching(run_job: Function) -> Function:
    @functools.wraps(run_job)
    async def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        for name, function in list(self.functions.items()):
            if not isinstance(function.coroutine, _Watched):
                # The original may be in other workers too.
                self.functions[name] = function = copy.copy(function)
                function.coroutine = _Watched(self, function)
        return await run_job(self, *args, **kwargs)

    return hooked


class _Watched:
    def __init__(self, worker: Any, function: Any) -> None:
        self._worker, self._name, self._coroutine = worker, function.name, function.coroutine
        self._tries = worker.max_tries if function.max_tries is None else function.max_tries

    async def __call__(self, context: Any, /, *args: Any, **kwargs: Any) -> Any:
        worker = self._worker
        job = JobFacts(context["job_id"], self._name, worker.queue_name)
        try:
            return await HOST.acall(job, self._coroutine, (context, *args), kwargs)
        except SessionAborted as error:
            has_tries = worker.retry_jobs and context["job_try"] < self._tries
            is_ours = error.session_id == fitted(str(job.id)) and error.reason not in _FINAL_REASONS
            if has_tries and is_ours:
                raise Retry from error
            raise


HOST = Host(_hook)
