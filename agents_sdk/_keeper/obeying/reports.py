"""What the holder tells the daemon about an incident: its snapshot, and how it went."""

import asyncio
from collections import deque
from collections.abc import Mapping

from agents_sdk._inspect.census import Census
from agents_sdk._inspect.worker import Worker
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.leases import Lease, identity
from agents_sdk._keeper.obeying.cases import Case, Incident
from agents_sdk._keeper.obeying.snapshots import Snapshots
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.run import Run
from agents_sdk._model.work import Started
from agents_sdk._snapshot.briefs import brief_of_work
from agents_sdk._snapshot.capture import capture
from agents_sdk._snapshot.place import place_fields
from agents_sdk.wire import Json

OUTCOMES_KEPT_MAX = 1_000
LISTED_MAX = 20


class Reports:
    def __init__(self, settings: Settings, outbox: Outbox, census: Census) -> None:
        self._settings = settings
        self._outbox = outbox
        self._census = census
        self.snapshots = Snapshots(settings.hello, outbox)
        self._outcomes: deque[tuple[float, Json]] = deque(maxlen=OUTCOMES_KEPT_MAX)

    def send(self, kind: str, run: Run, incident: Incident, **extra: object) -> Json:
        report = self._report_of(kind, run, incident, **extra)
        self._outbox.report(report)
        return report

    def conclude(
        self, now: float, kind: str, run: Run, incident: Incident, **extra: object
    ) -> None:
        """Sends an incident's last report, and keeps it in case Redis forgets."""
        self._outcomes.append((now, self.send(kind, run, incident, **extra)))

    def saved(self, run: Run, case: Case, id: str, now: float) -> None:
        recovery, incident = case.recoveries.pop(id), case.incidents.pop(id)
        stopped = {
            "recoveries": recovery.number,
            "recoveriesLeft": run.options.recover - recovery.number,
            "leftRunning": self.listed(recovery.ladder.claims.left(), run),
        }
        # A daemon that knows nothing of `stopped` still closes the incident.
        self.conclude(now, "recovered", run, incident, stopped=stopped)

    def listed(self, work: list[Started], run: Run) -> list[Json]:
        return [brief_of_work(each, self._census, run.block.package) for each in work[:LISTED_MAX]]

    def snapshot(
        self, lease: Lease, incident: Incident, now: float, standalone: bool = False
    ) -> None:
        run, cause = lease.run, incident.cause
        limit = lease.overdue.get(incident.condition or "")
        scope = limits.stalled_scope(limit.scope if limit else run.root, list(run.scopes))
        if "step" not in cause:
            cause["step"] = limits.step_name(scope)
        if "inactiveMs" not in cause:
            cause["inactiveMs"] = max(limits.floor_ms(now - run.progress_at()), 0)
        report = self._report_of("snapshot", run, incident, standalone=standalone)
        if incident.taken is not None:
            self.snapshots.add(report, run.id, incident.taken)
            return
        try:
            taken = capture(run, scope, self._census, self._blocker(lease))
        except Exception as error:
            self.snapshots.fail(report, error)
            return
        if not cause.get("stuckAt"):
            cause |= place_fields(taken.place)
        self.snapshots.add(report, run.id, taken)

    def _blocker(self, lease: Lease) -> Worker | None:
        """The run's task that blocks its loop, which need not be one that the session awaits."""
        run = lease.run
        if run.block.loop is None or lease.loop is None or not lease.loop.is_blocked_by(run):
            return None
        task = asyncio.current_task(run.block.loop)
        return None if task is None else self._census.task_worker(task)

    def conclude_again(self, open_incidents: Mapping[str, str], since: float) -> dict[str, str]:
        """Returns those of the incidents that it has no outcome for."""
        unanswered = dict(open_incidents)
        for at, report in self._outcomes:
            if unanswered.pop(report["incident"], None) is not None or at >= since:
                self._outbox.report(report)
        return unanswered

    @staticmethod
    def _report_of(kind: str, run: Run, incident: Incident, **extra: object) -> Json:
        """A report stands alone, since Redis may have lost the incident that it is about."""
        return {
            "kind": kind,
            "incident": incident.id,
            "run": run.number,
            "session": identity(run),
            "cause": incident.cause,
            **extra,
        }
