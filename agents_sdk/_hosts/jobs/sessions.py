"""Runs a job's function in the job's session."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from agents_sdk._hosts.templates import ByName, Opener, Templates, fitted
from agents_sdk._model.owner import calling_scope
from agents_sdk._runtime.call_site import invoke
from agents_sdk._runtime.patches import Function, Patches
from agents_sdk._session.session import Session


class JobFacts(NamedTuple):
    id: object
    name: str
    queue: str | None
    turn: object = None
    """Tells apart the runs of a job that recurs under one id. A retry has the same."""


class Jobs:
    """The arguments of one call of `watch_jobs`."""

    def __init__(
        self,
        watchdog: Opener,
        by_name: ByName | None,
        exclude: Iterable[str],
        options: Mapping[str, Any],
    ) -> None:
        self.watchdog = watchdog
        self.templates = Templates(
            watchdog, options, ("job", "queue"), "jobs", by_name, exclude, _regex_of
        )


class Host:
    """One job queue's library. Its wrappers only pass calls on while `jobs` is None."""

    def __init__(self, hook: Callable[[], None]) -> None:
        self.hook = hook
        self.patches = Patches()
        self.jobs: Jobs | None = None

    def call(
        self, job: JobFacts, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        session, package = self._session(job)
        if session is None:
            return invoke(function, args, kwargs)
        with session:
            session._run.block.count_as_users(package)
            return invoke(function, args, kwargs)

    async def acall(
        self, job: JobFacts, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        session, package = self._session(job)
        if session is None:
            return await function(*args, **kwargs)
        async with session:
            session._run.block.count_as_users(package)
            return await function(*args, **kwargs)

    def close_watchdog(self) -> None:
        """For a process that is about to leave through `os._exit`, which skips `atexit`."""
        if (jobs := self.jobs) is not None:
            # The worker's next job may be waiting for this.
            jobs.watchdog._close(is_hasty=True)

    def _session(self, job: JobFacts) -> tuple[Session | None, str]:
        jobs, name = self.jobs, str(job.name)
        if jobs is None or (template := jobs.templates.get(name)) is None:
            return None, ""
        id = "" if job.id is None else fitted(str(job.id))
        labels = {"job": fitted(name), "queue": fitted(job.queue or ""), **template.labels}
        for run in calling_scope().run.lineage():
            if run.options.id == id and (run.options.labels or {}).get("job") == labels["job"]:
                return None, ""  # The job's function has called itself.
        request = template.request(id or os.urandom(8).hex(), labels)
        request.is_id_generated = not id
        if job.turn is not None:
            request.stored_as = fitted(f"{id}#{job.turn}")
        return Session(request), template.package


def _regex_of(name: str) -> str:
    return ".*".join(map(re.escape, name.split("*")))
