"""Stages with dependencies, each run as a child session as soon as those before it are done."""

import asyncio
import concurrent.futures
import graphlib
import json
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextvars import copy_context
from dataclasses import replace
from typing import Any, Unpack

from agents_sdk import wire
from agents_sdk._model.owner import attempts_of, calling_scope
from agents_sdk._session.session import Session, StageOptions, current_session
from agents_sdk._util import checks
from agents_sdk._util.sync_or_async import run_blocking
from agents_sdk.workflow._callers import AsyncCaller, BlockingCaller, Caller, refuse_async
from agents_sdk.workflow._checkpoints.checkpoints import rows_by_run, rows_of
from agents_sdk.workflow._checkpoints.stage import Call, Spec
from agents_sdk.workflow._errors import PlanFailed, Superseded

STAGES_MAX = 10_000
LIMIT_MAX = 1_000

_Job = asyncio.Future[Any] | concurrent.futures.Future[Any]


class Plan:
    """`limit` is how many stages may run at once. A plan can be run any number of times."""

    def __init__(self, *, limit: int = 4) -> None:
        if checks.count("limit", limit, 1) > LIMIT_MAX:
            raise ValueError(f"limit={limit!r} is too many stages at once. Give 1 to {LIMIT_MAX}.")
        self._limit = int(limit)
        self._specs: dict[str, Spec] = {}
        self._after: dict[str, tuple[str, ...]] = {}

    def add(
        self,
        key: str,
        fn: Callable[[], object],
        *,
        after: str | Iterable[str] = (),
        **options: Unpack[StageOptions],
    ) -> None:
        """A stage as for `Session.once`, which starts when those that it comes `after` are done."""
        spec = Spec.checked(key, fn, options)
        if key in self._specs:
            raise ValueError(f"The plan has a stage {key!r} already. Give each a key of its own.")
        if len(self._specs) >= STAGES_MAX:
            raise ValueError(f"A plan takes at most {STAGES_MAX} stages. Split it.")
        earlier = [after] if isinstance(after, str) else after
        self._after[key] = tuple(checks.text("key in after", each) for each in earlier)
        self._specs[key] = spec

    def run(self, session: Session | None = None) -> dict[str, Any]:
        """Runs what is missing on threads, and returns every stage's result by its key."""
        progress = _Progress(self, session or current_session())
        for spec in self._specs.values():
            refuse_async(spec.fn, spec.verify, spec.check, spec.compensate)
        pool = concurrent.futures.ThreadPoolExecutor(self._limit, "plan")

        def stage(key: str) -> str:
            with progress.child(key) as child:
                return run_blocking(progress.call(key, BlockingCaller(child)).result())

        try:
            while jobs := progress.start(lambda key: pool.submit(copy_context().run, stage, key)):
                progress.collect(concurrent.futures.wait(jobs, return_when="FIRST_COMPLETED").done)
        finally:
            # Stages that are still running are aborted with the session, by the watchdog.
            pool.shutdown(wait=False, cancel_futures=True)
        return progress.outcome()

    async def arun(self, session: Session | None = None) -> dict[str, Any]:
        """As `run`, in tasks."""
        progress = _Progress(self, session or current_session())

        async def stage(key: str) -> str:
            async with progress.child(key) as child:
                return await progress.call(key, AsyncCaller(child)).result()

        jobs: list[Any] = []
        try:
            while jobs := progress.start(lambda key: asyncio.create_task(stage(key), name=key)):
                progress.collect((await asyncio.wait(jobs, return_when="FIRST_COMPLETED"))[0])
        finally:
            # An abort reaches the child sessions by itself, and a cancel would cut their clean-up.
            if not progress.is_aborted:
                for task in jobs:
                    task.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)
        return progress.outcome()


class _Progress:
    """One run of a plan: what is ready, running, done and failed."""

    def __init__(self, plan: Plan, session: Session) -> None:
        self._limit, self._specs, self._after = plan._limit, dict(plan._specs), dict(plan._after)
        self._order = _ordered(self._after)
        self._session, self._run, self._request = session, session._run, session._opened()
        self._rows = rows_of(session)
        self._ready: deque[str] = deque()
        self._running: dict[_Job, str] = {}
        self._results: dict[str, str] = {}
        """As JSON, so that a stage which changes its inputs changes nobody else's."""
        self._errors: dict[str, Exception] = {}

    @property
    def is_aborted(self) -> bool:
        return any(each.stop is not None for each in (self._run, *attempts_of(calling_scope())))

    def start(self, spawn: Callable[[str], _Job]) -> list[Any]:
        """Starts what it may, and returns all that is running."""
        self._session.touch()
        self._ready += self._order.get_ready()
        while self._ready and len(self._running) < self._limit:
            key = self._ready.popleft()
            self._running[spawn(key)] = key
        return list(self._running)

    def collect(self, finished: Collection[_Job]) -> None:
        for job in finished:
            key = self._running.pop(job)
            try:
                self._results[key] = job.result()
            except Exception as error:
                self._errors[key] = error
            else:
                self._order.done(key)

    def outcome(self) -> dict[str, Any]:
        results = self._loaded(key for key in self._specs if key in self._results)
        if not self._errors:
            return results
        errors = {key: self._errors[key] for key in self._specs if key in self._errors}
        for error in errors.values():
            if isinstance(error, Superseded):
                raise error
        skipped = [key for key in self._specs if key not in results and key not in errors]
        raise PlanFailed(errors, skipped, results) from next(iter(errors.values()))

    def child(self, key: str) -> Session:
        self._session._opened()
        id = f"{self._request.id}/{key}"
        if len(id.encode()) > wire.ID_BYTES_MAX:
            digest = wire.derived_id(id)
            start = id.encode()[: wire.ID_BYTES_MAX - len(digest)]
            id = start.decode(errors="ignore") + digest
        # The parent's timeout and budget bound its children already.
        return Session(
            replace(self._request, id=id, timeout=None, budget=None, parent=self._session)
        )

    def call(self, key: str, caller: Caller) -> Call:
        child = caller.session._run
        # This module opened the child, but the user's code is where the parent's is.
        child.block.count_as_users(self._run.block.package)
        rows_by_run[child] = self._rows.inside(key)
        return Call(self._specs[key], self._rows, caller, self._loaded(self._after[key]))

    def _loaded(self, keys: Iterable[str]) -> dict[str, Any]:
        return {key: json.loads(self._results[key]) for key in keys}


def _ordered(after: dict[str, tuple[str, ...]]) -> graphlib.TopologicalSorter[str]:
    for key, earlier in after.items():
        if unknown := [each for each in earlier if each not in after]:
            raise ValueError(
                f"Stage {key!r} comes after {unknown[0]!r}, which the plan does not have, so"
                " nothing was run. Add that stage, or mend its key."
            )
    order = graphlib.TopologicalSorter(after)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        cycle = " before ".join(map(repr, error.args[1]))
        raise ValueError(
            f"The plan has a cycle, so nothing was run: {cycle}. Remove one of these dependencies."
        ) from None
    return order
