"""Makes a chosen step hang, with its limit run out, so that the real verdict and abort follow."""

import asyncio
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase

from agents_sdk._abort.at_progress import check_aborts
from agents_sdk._model.attempts import stop_of
from agents_sdk._model.run import Scope
from agents_sdk._model.strands import running_task
from agents_sdk._util.callback_threads import rest
from agents_sdk.testing._event_log import EventLog

VERDICT_SECONDS_MAX = 30
NAMES_KEPT_MAX = 50
_RUN_OUT_SECONDS = 1e-6
_POLL_SECONDS = 0.002


@dataclass
class Hang:
    step: str
    session: str
    skip: float
    times: float
    after: bool
    has_happened: bool = False


class Hangs:
    def __init__(self, log: EventLog) -> None:
        self.chosen: list[Hang] = []
        self.names_seen: dict[str, None] = {}
        self._log = log
        self._lock = threading.Lock()

    def may_hang(self, name: str) -> bool:
        if len(self.names_seen) < NAMES_KEPT_MAX:
            self.names_seen[name] = None
        return any(_matches(name, each.step) for each in self.chosen)

    def take(self, scope: Scope) -> Hang | None:
        """Once for each entry into a step. Clean-up after an abort does not hang again."""
        if scope.closed or scope.run.holder.closed or stop_of(scope) is not None:
            return None
        name, session = scope.name or "", scope.run.options.id
        with self._lock:
            due = []
            for each in self.chosen:
                if _matches(name, each.step) and _matches(session, each.session):
                    each.skip -= 1
                    due += [each] if each.skip < 0 and each.times else []
            if due:
                due[0].times -= 1
            return due[0] if due else None

    def block(self, hang: Hang, scope: Scope) -> None:
        """Raises the abort, or returns if the session is observed or shielded."""
        with self._overdue(hang, scope) as polls:
            for _ in polls:
                is_stopped = stop_of(scope) is not None
                check_aborts(scope.run)
                if is_stopped and running_task() is not None:
                    return  # It must come as a cancel, which needs the loop.
                rest(_POLL_SECONDS)

    async def wait(self, hang: Hang, scope: Scope) -> None:
        """The same, but the abort comes as the task's cancellation."""
        with self._overdue(hang, scope) as polls:
            for _ in polls:
                await asyncio.sleep(_POLL_SECONDS)

    @contextmanager
    def _overdue(self, hang: Hang, scope: Scope) -> Iterator[Iterator[None]]:
        hang.has_happened, polls = True, self._polls(scope, len(self._log.events))
        # The limit that a real hang here would meet first.
        by_timeout = scope.kind == "wait" or math.inf != scope.timeout <= scope.idle
        name = "timeout" if by_timeout else "idle"
        before = getattr(scope, name)
        setattr(scope, name, _RUN_OUT_SECONDS)
        scope.run.call_keeper()
        try:
            yield polls
        finally:
            setattr(scope, name, before)
            scope.run.call_keeper()

    def _polls(self, scope: Scope, events_before: int) -> Iterator[None]:
        run = scope.run
        give_up_at = run.clock() + VERDICT_SECONDS_MAX
        while not (scope.closed or run.holder.closed):
            stopping = (each for each in (run, *run.abort.stopping) if each.has_inside(scope))
            if any(each.stop and each.abort.shields for each in stopping):
                return
            if run.is_observed and any(
                (each.type, each.run_id) == ("deadlock_detected", run.id)
                for each in self._log.events[events_before:]
            ):
                return
            if run.clock() > give_up_at:
                raise AssertionError(
                    f"Step {scope.name!r} hung for {VERDICT_SECONDS_MAX} s and was not aborted."
                    " A real hang there would go unnoticed too, if other work keeps touching the"
                    " step or has a step open inside it."
                )
            yield


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern.replace("[", "[[]"))
