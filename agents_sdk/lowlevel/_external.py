"""A session for something outside this process: the keeper, made to look at that in our place."""

import math
import time
from dataclasses import dataclass
from typing import Protocol, cast

from agents_sdk._errors import SessionAborted
from agents_sdk._keeper.beating.health import Presence
from agents_sdk._keeper.keeper import Keeper
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.leases import Lease, Leases
from agents_sdk._keeper.obeying.cases import Incident
from agents_sdk._keeper.obeying.incidents import Incidents
from agents_sdk._keeper.obeying.reports import Reports
from agents_sdk._keeper.runner import Runner
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import Holder, Options, Run, Scope
from agents_sdk._session.entry import close_run
from agents_sdk._snapshot.place import place_fields
from agents_sdk._util.callback_threads import CallbackThreads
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


class _Reports(Reports):
    def snapshot(
        self, lease: Lease, incident: Incident, now: float, standalone: bool = False
    ) -> None:
        run, cause, settings = lease.run, incident.cause, cast(_Settings, self._settings)
        view, about = settings.views.get(), settings.hello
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
        }
        report = self._report_of("snapshot", run, incident, standalone=standalone)
        self._outbox.upload(report, incident.id, view.snapshot(heading))


class _Incidents(Incidents):
    reports_type = _Reports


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
    watches_own_process = False

    def attach(self, report: Json, snapshot: str) -> None:
        self._post("attach", (report, report["incident"], snapshot))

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
    ) -> None:
        settings = _Settings(service, LEASE_SECONDS, GRACE_SECONDS, False, _Views(subject))
        self._runner = _Runner(settings, address, keys)
        self._run = run = Run(self._runner.holder, Options(id, idle=idle, timeout=timeout))
        self.holder_id, self.run_number = run.holder.id, run.number
        run.open(None)
        run.register()
        self._countdown: Scope | None = None

    def start(self) -> None:
        self._runner.start()

    @property
    def aborted(self) -> SessionAborted | None:
        stop = self._run.stop
        return None if stop is None else stop.error(self._run.options.id)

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
