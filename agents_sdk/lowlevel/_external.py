"""A session for something outside this process: the keeper, made to look at that in our place."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Protocol, cast

from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._keeper.beating.health import Presence
from agents_sdk._keeper.keeper import Keeper
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.leases import Lease, Leases
from agents_sdk._keeper.obeying.incidents import Incidents, _Case, _Incident
from agents_sdk._keeper.runner import Runner
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import Holder, Run, Scope
from agents_sdk._session.entry import close_run
from agents_sdk._session.session import WAIT_TIMEOUT_DEFAULT
from agents_sdk._snapshot.build import steps_part
from agents_sdk._snapshot.extras import budget_part
from agents_sdk._snapshot.place import place_fields
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.integrations._calls.calls import Call, Place
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._coding.agent import Wait
from agents_sdk.integrations._coding.reader import Reader
from agents_sdk.lowlevel._plan import options_of
from agents_sdk.lowlevel._stalls import RECOVERABLE, Stall
from agents_sdk.wire import Json
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys

LEASE_SECONDS = 15.0
GRACE_SECONDS = 5.0
# A verdict's snapshot follows its `stuckAt` at once, and can share that reading.
_VIEW_SECONDS = 0.5


class View(Protocol):
    """One reading of the subject."""

    @property
    def stuck_at(self) -> str | None: ...

    def snapshot(self, heading: Json) -> str:
        """As JSON text, with `heading`'s fields in it."""


class Subject(Protocol):
    @property
    def pid(self) -> int: ...

    def view(self) -> View:
        """Called on the keeper's thread, when the subject has stalled."""

    def can_resume(self) -> bool:
        """Whether it could be stopped and then carry on. Also on the keeper's thread."""


class _Views:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._latest: tuple[float, View] | None = None

    def get(self) -> View:
        if self._latest is None or time.monotonic() > self._latest[0] + _VIEW_SECONDS:
            view = self.subject.view()
            self._latest = time.monotonic(), view
        return self._latest[1]


@dataclass(frozen=True)
class _Settings(Settings):
    views: _Views

    @property
    def hello(self) -> Json:
        return {**super().hello, "pid": self.views.subject.pid}


class _Leases(Leases):
    views: _Views

    def _place_of(self, lease: Lease, limit: limits.Limit, scopes: list[Scope]) -> str | None:
        return self.views.get().stuck_at


class _Incidents(Incidents):
    stall: Stall | None = None
    _stalls = 0

    def _mark(
        self, lease: Lease, case: _Case, incident: _Incident, now: float, told: Stop | None
    ) -> None:
        """Leaves a stall to the session's owner, while it has recoveries left."""
        run, cause, settings = lease.run, incident.cause, cast(_Settings, self._settings)
        is_stall = cause["reason"] in RECOVERABLE and run.stop is None
        if is_stall and self.stall is not None:
            return
        if is_stall and self._stalls < run.options.recover and settings.views.subject.can_resume():
            self._stalls += 1
            incident.condition, incident.is_put_off = None, False  # It outlasts the stalled step.
            about = incident.id, cause["reason"], cause.get("step")
            self.stall = Stall(*about, self._stalls, run.call_keeper)
        else:
            super()._mark(lease, case, incident, now, told)

    def review(self, lease: Lease, now: float) -> float | None:
        run, stall = lease.run, self.stall
        if stall is not None and stall.is_settled:
            case, self.stall = self._cases[run.number], None
            if stall.is_saved:
                left = run.options.recover - stall.number
                stopped = {"recoveries": stall.number, "recoveriesLeft": left, "leftRunning": []}
                incident = case.incidents.pop(stall.incident_id)
                self._remember(now, self._report("recovered", run, incident, stopped=stopped))
            else:
                super()._mark(lease, case, case.incidents[stall.incident_id], now, told=None)
        return super().review(lease, now)

    def _snapshot(
        self, lease: Lease, incident: _Incident, now: float, standalone: bool = False
    ) -> None:
        run, cause, settings = lease.run, incident.cause, cast(_Settings, self._settings)
        view, about = settings.views.get(), settings.hello
        scopes, limit = list(run.scopes), lease.overdue.get(incident.condition or "")
        stalled = limits.stalled_scope(limit.scope if limit else run.root, scopes)
        cause.setdefault("inactiveMs", max(limits.floor_ms(now - run.progress_at()), 0))
        if not cause.get("stuckAt"):
            cause |= place_fields(view.stuck_at)
        heading = {
            "id": incident.id,
            "incidentId": None if standalone else incident.id,
            "sessionId": run.options.id,
            "runId": run.id,
            **{name: about[name] for name in ("service", "host", "pid")},
            "labels": {},
            "reason": cause["reason"],
            "stagnantStep": cause.get("step"),
            "ageMs": limits.floor_ms(now - run.root.began),
            **steps_part(run, scopes, stalled, now),
            **budget_part(run),
        }
        report = self._report_of("snapshot", run, incident, standalone=standalone)
        self._outbox.upload(report, incident.id, view.snapshot(heading))


class _Keeper(Keeper):
    leaves_open = False

    def __init__(
        self, holder: Holder, settings: Settings, callbacks: CallbackThreads, presence: Presence
    ) -> None:
        super().__init__(holder, settings, callbacks, presence)
        self._leases = leases = _Leases(self.outbox, self.freezes, self._census)
        leases.views = cast(_Settings, settings).views
        self.incidents = _Incidents(settings, self._by_number, self.outbox, self._census, callbacks)

    def retire_all(self) -> None:
        if not self.leaves_open:
            super().retire_all()


class _Runner(Runner):
    keeper_type = _Keeper

    def attach(self, report: Json, snapshot: str) -> None:
        self._post("attach", (report, report["incident"], snapshot))

    @property
    def stall(self) -> Stall | None:
        return cast(_Incidents, self._keeper.incidents).stall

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
        settings = _Settings(service, LEASE_SECONDS, GRACE_SECONDS, False, _Views(subject))
        self._runner = _Runner(settings, address, keys)
        self._run = run = Run(self._runner.holder, options_of(id, plan or {}, idle, timeout))
        self.holder_id, self.run_number = run.holder.id, run.number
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

    def end(self, failed: bool) -> None:
        close_run(self._run, ChildProcessError() if failed else None)
        self._runner.close()

    def abandon(self) -> None:
        """Stops with the session still open in Redis, as a crash would leave it."""
        self._runner.abandon()
