"""What the fixture gives a test, and how it takes over from the servers of every `Watchdog`."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from agents_sdk import _watchdog, wire
from agents_sdk._keeper.settings import Settings
from agents_sdk._util import checks
from agents_sdk._watchdog import Watchdog
from agents_sdk.testing._event_log import EventLog
from agents_sdk.testing._hangs import Hang, Hangs
from agents_sdk.testing._hooks import hook_calls, hook_steps
from agents_sdk.testing._local_runner import LocalRunner
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys
from session_watchdog.subscriber.event import Event


class LocalWatchdog(Watchdog):
    """The `watchdog` fixture makes it. Its methods cover the sessions of every `Watchdog`."""

    def __init__(self, log: EventLog, hangs: Hangs, runners: list[LocalRunner]) -> None:
        super().__init__(wire.DEFAULT_REDIS_URL, service="test")
        self._log, self._hangs, self._runners = log, hangs, runners

    def abort_at(
        self,
        step: str,
        *,
        after: bool = False,
        skip: int = 0,
        times: float = 1,
        session: str = "*",
    ) -> None:
        """Makes this step hang, and its limit run out at once. `*` and `?` are wildcards.

        It hangs before its work or, with `after`, once that is done. The first `skip` entries are
        let through, and the next `times` hang. The test fails if none does.
        """
        if skip == math.inf:
            raise ValueError("With skip=inf no step would hang. Give a whole number.")
        hang = Hang(
            checks.text("step's name", step),
            checks.text("session id", session),
            checks.count("skip", skip, 0),
            checks.count("times", times, 1),
            bool(after),
        )
        self._hangs.chosen.append(hang)

    def events(self, type: str | None = None) -> list[Event]:
        """The events so far, or those of one type. It first waits for those that are on the way."""
        self._settle()
        return [each for each in list(self._log.events) if type in (None, each.type)]

    def snapshot(self, incident_id: str | None) -> wire.Json:
        """The incident's snapshot, as its file would have it."""
        self._settle()
        if incident_id not in self._log.snapshots:
            raise LookupError(
                f"Incident {incident_id!r} has no snapshot. Pass the `incident_id` of an event or"
                " of a SessionAborted."
            )
        return self._log.snapshots[incident_id]

    def _settle(self) -> None:
        for runner in list(self._runners):
            runner.settle()


@contextmanager
def standing_in(folder: Path) -> Iterator[LocalWatchdog]:
    log, runners = EventLog(), list[LocalRunner]()
    hangs = Hangs(log)

    def make_runner(settings: Settings, _: RedisAddress, keys: Keys) -> LocalRunner:
        runners.append(runner := LocalRunner(log, folder, settings, keys))
        return runner

    with ExitStack() as stack:
        stack.callback(_stop, runners)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(Watchdog, "_make_runner", staticmethod(make_runner))
        # Or else a stage that one run of the tests has stored would be skipped by the next.
        patch.setenv(wire.CHECKPOINTS_URL_VARIABLE, f"sqlite:///{folder / 'checkpoints.db'}")
        hook_steps(patch, hangs)
        hook_calls(patch, hangs)
        for each in list(_watchdog._open):
            stack.enter_context(_taken_over(each))
        yield stack.enter_context(LocalWatchdog(log, hangs, runners))
    if missed := [each.step for each in hangs.chosen if not each.has_happened]:
        seen = ", ".join(map(repr, list(hangs.names_seen))) or "none"
        pytest.fail(
            f"abort_at({missed[0]!r}) aborted nothing, so the test did not test that abort."
            f" Check its name, `skip` and `session`. The steps that were opened: {seen}.",
            pytrace=False,
        )


@contextmanager
def _taken_over(watchdog: Watchdog) -> Iterator[None]:
    """One that the code under test made earlier, as at its import. Its own keeper gets no work."""
    runner, stages = watchdog._runner, watchdog._stages
    own = type(stages.checkpoints)(
        namespace=watchdog._keys.namespace, service=watchdog._settings.service
    )
    # In place, since a middleware keeps the `Stages` that it was made with.
    checkpoints, stages.checkpoints, watchdog._runner = stages.checkpoints, own, None
    try:
        yield
    finally:
        stages.checkpoints, watchdog._runner = checkpoints, runner
        own.close()
        if watchdog._is_closed:
            watchdog.close()


def _stop(runners: list[LocalRunner]) -> None:
    for watchdog in list(_watchdog._open):
        if watchdog._runner in runners:
            watchdog._runner = None  # It outlives the test, and gets a keeper when it needs one.
    for runner in runners:
        runner.close()
