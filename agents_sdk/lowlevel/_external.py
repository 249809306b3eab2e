"""A session for something outside this process: the keeper, made to look at that in our place."""

import math
from contextlib import suppress
from typing import Literal, cast

from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._keeper.beating.health import Presence
from agents_sdk._keeper.keeper import Keeper
from agents_sdk._keeper.reviews import Reviews
from agents_sdk._keeper.runner import Runner
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import NOWHERE, Holder, Run, Scope
from agents_sdk._session.entry import close_run
from agents_sdk._session.session import WAIT_TIMEOUT_DEFAULT
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.integrations._calls.calls import Call, Place
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._coding.agent import Wait
from agents_sdk.integrations._coding.reader import Reader
from agents_sdk.lowlevel._plan import options_of
from agents_sdk.lowlevel._stalls import Stall
from agents_sdk.lowlevel._subject import (
    Subject,
    SubjectIncidents,
    SubjectLeases,
    SubjectSettings,
    SubjectViews,
)
from agents_sdk.wire import Json
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys

LEASE_SECONDS = 15.0
GRACE_SECONDS = 5.0


class _Reviews(Reviews):
    leases_type = SubjectLeases
    incidents_type = SubjectIncidents


class _Keeper(Keeper):
    reviews_type = _Reviews
    leaves_open = False

    def __init__(
        self, holder: Holder, settings: Settings, callbacks: CallbackThreads, presence: Presence
    ) -> None:
        super().__init__(holder, settings, callbacks, presence)
        cast(SubjectLeases, self.reviews.leases).views = cast(SubjectSettings, settings).views

    def retire_all(self) -> None:
        if not self.leaves_open:
            super().retire_all()


class _Runner(Runner):
    keeper_type = _Keeper
    watches_own_process = False

    def attach(self, report: Json, snapshot: str) -> None:
        self._post("attach", (report, report["incident"], snapshot))

    @property
    def stall(self) -> Stall | None:
        return cast(SubjectIncidents, self._keeper.incidents).stall

    def abandon(self) -> None:
        cast(_Keeper, self._keeper).leaves_open = True
        self.close()

    def _take(self, kind: str, content: object) -> None:
        if kind == "attach":
            self._keeper.outbox.upload(*cast(tuple[Json, str, str], content))
        else:
            super()._take(kind, content)


class ExternalSession:
    """It is open from `start` until `end`, so an abort counts as done only after `end`.

    Nothing is interrupted: ask for `aborted`, stop the subject, and then call `end`.
    """

    def __init__(
        self,
        subject: Subject,
        address: RedisAddress,
        keys: Keys,
        *,
        service: str,
        id: str,
        idle: float,
        timeout: float,
        plan: Json | None = None,
    ) -> None:
        """`plan` may have `max_repeats`, `recover`, and a `budget` of `tokens` and `usd`."""
        settings = SubjectSettings(
            service, LEASE_SECONDS, GRACE_SECONDS, False, SubjectViews(subject)
        )
        self._runner = _Runner(settings, address, keys)
        self._run = run = Run(self._runner.holder, options_of(id, plan or {}, idle, timeout))
        self.holder_id, self.run_number = run.holder.id, run.number
        run.root.outer = NOWHERE
        run.open(None)
        run.register()
        self._countdown: Scope | None = None
        self._steps: dict[str, Call] = {}

    def start(self) -> None:
        self._runner.start()

    @property
    def aborted(self) -> SessionAborted | None:
        stop = self._run.stop
        return None if stop is None else stop.error(self._run.options.id)

    @property
    def stall(self) -> Stall | None:
        """With `recover`, it comes in place of an abort. Stop the subject, and then settle it."""
        stall = self._runner.stall
        return None if stall is None or stall.is_settled else stall

    def follow(self, format: type[Reader], terms: Json) -> Reader:
        """Makes steps of a coding agent's lines. `terms` are as for `instrument`."""
        return format(Place(self._run.root, format.program, CallOptions.checked(**terms)))

    def await_input(self, is_waiting: bool) -> None:
        self._keep_open("the next prompt", "wait", WAIT_TIMEOUT_DEFAULT if is_waiting else None)

    def await_resume(self, is_waiting: bool) -> None:
        self._keep_open("resume", "wait", WAIT_TIMEOUT_DEFAULT if is_waiting else None)

    def await_exit(self, seconds: float | None) -> None:
        """The subject has finished its work. If it stays this long, that is an `exit_timeout`."""
        self._keep_open("exit", "exit", seconds)

    def _keep_open(self, name: str, kind: Literal["wait", "exit"], cap: float | None) -> None:
        if cap is None and name in self._steps:
            self._steps.pop(name).close()
        elif cap is not None and name not in self._steps and self._run.stop is None:
            with suppress(Abort):
                self._steps[name] = step = Wait(Place(self._run.root, "", CallOptions()), name, cap)
                step.kind = kind
                self._run.mark_urgent()

    def progress(self, at: float | None = None) -> None:
        """From any thread."""
        run = self._run
        at = run.clock() if at is None else at
        if at > run.outside.last:
            run.outside.last = at
            if run.needs_slow_path and run.stop is None:
                run.take_progress()
                run.call_keeper()

    def count_down(self, trouble: str | None, seconds: float) -> None:
        """While a trouble lasts it is a step with a timeout, so the daemon's policy decides."""
        run, step = self._run, self._countdown
        trouble = None if seconds == math.inf else trouble
        if trouble == (step and step.name):
            return
        if step is not None:
            step.closed = True
            del run.scopes[step]
            self._countdown = None
        if trouble is not None:
            step = self._countdown = Scope(run, run.root.idle, seconds)
            step.name, step.parent, step.outer = trouble, run.root, run.root
            step.began, step.last = run.clock(), run.root.last
            step.closed = False
            run.scopes[step] = None
        run.call_keeper()

    def attach(self, report: Json, snapshot: str) -> None:
        """Uploads a snapshot for another holder's incident. From any thread."""
        self._runner.attach(report, snapshot)

    def end(self, failed: bool, was_told_to_stop: bool = False) -> None:
        """A subject that failed after it was told to stop is reported as `process_stopped`."""
        self._runner.holder.is_told_to_stop = was_told_to_stop
        failure = SystemExit() if was_told_to_stop else ChildProcessError()
        close_run(self._run, failure if failed else None)
        self._runner.close()

    def abandon(self) -> None:
        """Stops with the session still open in Redis, as a crash would leave it."""
        self._runner.abandon()
