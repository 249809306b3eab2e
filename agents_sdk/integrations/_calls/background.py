"""Background responses, which any number of polls and streams may report. Each is paid for once."""

import os
import threading
from collections import OrderedDict

from agents_sdk._model.budget import Amounts

JOBS_MAX = 10_000


class Job:
    def __init__(self, model: str) -> None:
        self.model = model
        """As it was asked for."""
        self._paid = Amounts()

    def still_due(self, total: Amounts) -> Amounts:
        """Counts it as paid. A stream that was cut short has paid an estimate already."""
        with _lock:
            before, most = self._paid, Amounts._make(map(max, total, self._paid))
            self._paid = most._replace(tokens=most.prompt_tokens + most.completion_tokens)
            return self._paid.minus(before)


_jobs: OrderedDict[str, Job] = OrderedDict()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def job_of(id: str | None, model: str, is_background: bool, is_poll: bool) -> Job | None:
    """None for any other response, which the call that made it has paid for."""
    if id is None:
        return None
    with _lock:
        job = _jobs.pop(id, None)
        if job is None or not is_poll:
            job = Job(model) if is_background else None
        if job is not None:
            _jobs[id] = job
            if len(_jobs) > JOBS_MAX:
                _jobs.popitem(last=False)
        return job
