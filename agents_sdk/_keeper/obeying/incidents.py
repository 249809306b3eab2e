"""The holder's half of an incident: obeys or declines a command, and sees when it is over."""

import math
from collections.abc import Collection, Mapping

from agents_sdk._inspect.census import Census
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring.leases import Lease
from agents_sdk._keeper.obeying.aborts import Aborts
from agents_sdk._keeper.obeying.cases import Case, Incident
from agents_sdk._keeper.obeying.recovery import attempt_to_stop, is_ending
from agents_sdk._keeper.obeying.reports import Reports
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import Run
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.wire import Json

INCIDENTS_A_RUN_MAX = 64
_UNWINDING_LOOK_SECONDS = 0.25


class Incidents:
    reports_type = Reports

    def __init__(
        self,
        settings: Settings,
        leases: Mapping[int, Lease],
        outbox: Outbox,
        census: Census,
        callbacks: CallbackThreads,
    ) -> None:
        self._settings = settings
        self._leases = leases
        self._outbox = outbox
        self._census = census
        self._cases: dict[int, Case] = {}
        self._reports = reports = self.reports_type(settings, outbox, census)
        self._aborts = Aborts(settings, leases, self._cases, reports, census, callbacks)
        self.leaked = self._aborts.leaked
        self.snapshots = reports.snapshots

    def __len__(self) -> int:
        return len(self._cases)

    def open(self, command: Json, lease: Lease | None, now: float) -> None:
        """Records a command's incident, and takes any snapshot. `abort_if_due` then aborts.

        `lease` is None if the run is over.
        """
        action, incident_id = command["action"], command["incident"]
        if lease is None or (lease.run.closed and lease.run.stop is None):
            self._outbox.report({"kind": "ended", "incident": incident_id})
            return
        run, condition, cause = lease.run, command.get("condition"), dict(command["cause"])
        incident = Incident(incident_id, cause, condition, command.get("stall"))
        incident.is_observed = action != "abort" or run.is_observed
        if action == "snapshot":
            self._reports.snapshot(lease, incident, now, standalone=True)
            return
        case = self._cases.setdefault(run.number, Case())
        if incident_id in case.recoveries:
            return
        if len(case.incidents) >= INCIDENTS_A_RUN_MAX and incident_id not in case.incidents:
            self._reports.send("recovered", run, incident)
            return
        if command.get("snapshot"):
            self._reports.snapshot(lease, incident, now)
        case.incidents[incident_id] = incident
        if command.get("opens"):
            self._reports.send("opened", run, incident)
        if case.failure is not None:
            self._reports.send("failed", run, incident, **case.failure)

    def abort_if_due(self, command: Json, lease: Lease, now: float) -> None:
        """The second half of a command, after the snapshot and one more review."""
        case = self._cases.get(lease.run.number)
        incident = case and case.incidents.get(command["incident"])
        if case and incident and not incident.is_observed and incident.id not in case.recoveries:
            incident.is_put_off = incident.condition in lease.reprieved
            if not incident.is_put_off:
                self._stop(lease, case, incident, now)

    def review(self, lease: Lease, now: float) -> float | None:
        """Moves the run's incidents on. Returns when to come back, or None once it is over."""
        # Read first: a run that had closed by now was marked by now, or never will be.
        run, is_closed = lease.run, lease.run.closed
        if run.stop is not None and run.stop.account is not None:
            self._aborts.adopt(lease, run.stop, run.stop.account, now)
        case = self._cases.get(run.number)
        if case is None:
            return None if is_closed else math.inf
        if case.cancel is not None:
            return self._aborts.follow_cancel(lease, case, case.cancel, now)
        again_at = self._aborts.review_recoveries(run, case, now) if case.recoveries else math.inf
        if case.ladder is not None:
            return self._aborts.climb(lease, case, case.ladder, now)
        if case.recoveries and is_closed:
            return again_at
        if is_closed:
            self._aborts.finish(run, "recovered" if run.role == "loop blocker" else "ended", now)
            return None
        for incident in [e for e in case.incidents.values() if e.id not in case.recoveries]:
            if incident.is_observed and incident.cause["reason"] == "repetition":
                _forget_broken_cycle(run)
            holds = _holds(incident, lease)
            if not holds and incident.is_observed and self._is_giving_up(run, incident, now):
                again_at = min(again_at, now + _UNWINDING_LOOK_SECONDS)
            elif not holds:
                del case.incidents[incident.id]
                self._reports.conclude(now, "recovered", run, incident)
                if incident.stall == lease.stall and (lease.overdue or lease.reprieved):
                    # Another limit is still overdue, and needs an incident of its own.
                    lease.stall += 1
                    run.mark_urgent()
            elif incident.is_put_off and incident.condition in lease.overdue:
                self._stop(lease, case, incident, now)
                run.mark_urgent()
        if not case.incidents:
            del self._cases[run.number]
        return again_at

    def _is_giving_up(self, run: Run, incident: Incident, now: float) -> bool:
        """A cancel or an error closes the stalled step too, and that is no recovery yet."""
        steps, task = run.finished_steps()[-1:], run.block.task
        has_failed = any(failed and ended >= run.progress_at() for _, _, ended, failed in steps)
        is_cancelled = task is not None and task.cancelling() > run.block.cancelling_at_entry
        incident.lapsed_at = min(incident.lapsed_at, now)
        is_recent = now < incident.lapsed_at + self._settings.abort_grace
        return (run.block.has_left and run.block.failed) or (
            is_recent and (has_failed or is_cancelled)
        )

    def _stop(self, lease: Lease, case: Case, incident: Incident, now: float) -> None:
        """Only the stalled step, if the session can recover from that."""
        attempt = attempt_to_stop(lease, incident.condition, self._census)
        if is_ending(lease, incident.condition, attempt, now):
            incident.is_put_off = True
            lease.run.mark_urgent()
            return
        if attempt is not None and attempt.may_be_in_shield():
            incident.shielded_at = min(incident.shielded_at, now)
            if now < incident.shielded_at + self._settings.abort_grace:
                incident.is_put_off = True
                lease.run.mark_urgent()
                return
            attempt = None
        if attempt is None:
            self._abort(lease, case, incident, now)
        else:
            self._aborts.stop_step(lease, case, incident, attempt, now)

    def _abort(self, lease: Lease, case: Case, incident: Incident, now: float) -> None:
        self._aborts.mark(lease, case, incident, now, told=None)

    def abandon(self, run: Run, now: float) -> None:
        """The watchdog is closing before the run has."""
        if run.number in self._cases:
            self._aborts.finish(run, "ended", now)

    def report_again(
        self, open_incidents: Mapping[str, str], to_obey: Collection[str], since: float
    ) -> None:
        """Redis has forgotten, so it may have lost outcomes that it had acknowledged."""
        for incident_id, run in self._reports.conclude_again(open_incidents, since).items():
            if not run.isdecimal() or int(run) not in self._leases:
                self._outbox.report({"kind": "ended", "incident": incident_id})
            elif (
                incident_id not in to_obey
                and incident_id not in self._cases.get(int(run), Case()).incidents
            ):
                self._outbox.report({"kind": "recovered", "incident": incident_id})
        for number, case in self._cases.items():
            is_stopping = case.cancel or case.ladder or case.recoveries
            for incident in case.incidents.values() if is_stopping else ():
                self._reports.send("opened", self._leases[number].run, incident)


def _holds(incident: Incident, lease: Lease) -> bool:
    condition = incident.condition
    is_stalled = condition in lease.overdue or condition in lease.reprieved
    return condition is None or is_stalled or condition == lease.cycle_key


def _forget_broken_cycle(run: Run) -> None:
    """An abort for repetition is never declined, but a run that is only observed may recover."""
    if run.limits.forget_broken_cycle(run.options.max_repeats):
        run.mark_urgent()
