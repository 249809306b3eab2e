"""The parts of the keeper that look at a subject outside this process, and not at our stacks."""

import time
from dataclasses import dataclass
from typing import Protocol, cast

from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.leases import Lease, Leases
from agents_sdk._keeper.obeying.cases import Case, Incident
from agents_sdk._keeper.obeying.incidents import Incidents
from agents_sdk._keeper.obeying.reports import Reports
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import Scope
from agents_sdk._snapshot.build import steps_part
from agents_sdk._snapshot.capture import steps_of
from agents_sdk._snapshot.extras import budget_part
from agents_sdk._snapshot.place import place_fields
from agents_sdk.lowlevel._stalls import RECOVERABLE, Stall
from agents_sdk.wire import Json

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


class SubjectViews:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._latest: tuple[float, View] | None = None

    def get(self) -> View:
        if self._latest is None or time.monotonic() > self._latest[0] + _VIEW_SECONDS:
            view = self.subject.view()
            self._latest = time.monotonic(), view
        return self._latest[1]


@dataclass(frozen=True)
class SubjectSettings(Settings):
    views: SubjectViews

    @property
    def hello(self) -> Json:
        return {**super().hello, "pid": self.views.subject.pid}


class SubjectLeases(Leases):
    views: SubjectViews

    def _place_of(self, lease: Lease, limit: limits.Limit, scopes: list[Scope]) -> str | None:
        return self.views.get().stuck_at


class SubjectReports(Reports):
    def snapshot(
        self, lease: Lease, incident: Incident, now: float, standalone: bool = False
    ) -> None:
        run, cause, settings = lease.run, incident.cause, cast(SubjectSettings, self._settings)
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
            **steps_part(steps_of(run, scopes, stalled, now)),
            **budget_part(run),
        }
        report = self._report_of("snapshot", run, incident, standalone=standalone)
        self._outbox.upload(report, incident.id, view.snapshot(heading))


class SubjectIncidents(Incidents):
    reports_type = SubjectReports
    stall: Stall | None = None
    _stalls = 0

    def _abort(self, lease: Lease, case: Case, incident: Incident, now: float) -> None:
        """Leaves a stall to the session's owner, while it has recoveries left."""
        run, cause, settings = lease.run, incident.cause, cast(SubjectSettings, self._settings)
        is_stall = cause["reason"] in RECOVERABLE and run.stop is None
        if is_stall and self.stall is not None:
            return
        if is_stall and self._stalls < run.options.recover and settings.views.subject.can_resume():
            self._stalls += 1
            incident.condition, incident.is_put_off = None, False  # It outlasts the stalled step.
            about = incident.id, cause["reason"], cause.get("step")
            self.stall = Stall(*about, self._stalls, run.call_keeper)
        else:
            super()._abort(lease, case, incident, now)

    def review(self, lease: Lease, now: float) -> float | None:
        run, stall = lease.run, self.stall
        if stall is not None and stall.is_settled:
            case, self.stall = self._cases[run.number], None
            if stall.is_saved:
                left = run.options.recover - stall.number
                stopped = {"recoveries": stall.number, "recoveriesLeft": left, "leftRunning": []}
                incident = case.incidents.pop(stall.incident_id)
                self._reports.conclude(now, "recovered", run, incident, stopped=stopped)
            else:
                super()._abort(lease, case, case.incidents[stall.incident_id], now)
        return super().review(lease, now)
