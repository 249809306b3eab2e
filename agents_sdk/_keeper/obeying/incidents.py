"""The holder's half of an incident: obeys or declines a command, and reports how it ended."""

import asyncio
import math
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from agents_sdk._abort.ladder import Ladder
from agents_sdk._inspect.census import Census
from agents_sdk._inspect.worker import Worker
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.leases import Lease, identity
from agents_sdk._keeper.obeying.heading import heading_of
from agents_sdk._keeper.obeying.recovery import Recovery, attempt_to_stop, step_stop
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.abort import Account, Stop
from agents_sdk._model.run import Run
from agents_sdk._model.work import Started
from agents_sdk._snapshot.build import brief, brief_of_work, snapshot_text, take_snapshot
from agents_sdk._snapshot.place import place_fields
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.wire import Json, derived_id

OUTCOMES_KEPT_MAX = 1_000
INCIDENTS_A_RUN_MAX = 64
LISTED_MAX = 20
_UNWINDING_LOOK_SECONDS = 0.25


@dataclass
class _Incident:
    id: str
    cause: Json
    condition: str | None
    """The key of the limit or cycle that was judged. The incident lasts while that holds."""
    stall: int | None
    """Which of the run's stalls it is about, if it is about one."""
    is_observed: bool = False
    is_put_off: bool = False
    """Its abort came during a reprieve, and waits for the limit to run out again."""
    lapsed_at: float = math.inf
    """When its condition was first seen to hold no more."""
    taken: Json | None = None
    """The snapshot, if the spender took it."""


@dataclass
class _Case:
    """All that is open about one run."""

    incidents: dict[str, _Incident] = field(default_factory=dict)
    ladder: Ladder | None = None
    fail_at: float = math.inf
    failure: Json | None = None
    cascade_at: float = 0.0
    children: set[Run] = field(default_factory=set)
    recoveries: dict[str, Recovery] = field(default_factory=dict)
    """By incident."""


class Incidents:
    def __init__(
        self,
        settings: Settings,
        leases: Mapping[int, Lease],
        outbox: Outbox,
        census: Census,
        callbacks: CallbackThreads,
    ) -> None:
        self._settings = settings
        self._hello = settings.hello
        self._leases = leases
        self._outbox = outbox
        self._census = census
        self._callbacks = callbacks
        self._cases: dict[int, _Case] = {}
        self._outcomes: deque[tuple[float, Json]] = deque(maxlen=OUTCOMES_KEPT_MAX)
        self.leaked: dict[int, int] = {}
        """For each run whose abort failed, how many of its threads run on."""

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
        incident = _Incident(incident_id, cause, condition, command.get("stall"))
        incident.is_observed = action != "abort" or run.is_observed
        if action == "snapshot":
            self._snapshot(lease, incident, now, standalone=True)
            return
        case = self._cases.setdefault(run.number, _Case())
        if incident_id in case.recoveries:
            return
        if len(case.incidents) >= INCIDENTS_A_RUN_MAX and incident_id not in case.incidents:
            self._report("recovered", run, incident)
            return
        if command.get("snapshot"):
            self._snapshot(lease, incident, now)
        case.incidents[incident_id] = incident
        if command.get("opens"):
            self._report("opened", run, incident)
        if case.failure is not None:
            self._report("failed", run, incident, **case.failure)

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
            self._adopt(lease, run.stop, run.stop.account, now)
        case = self._cases.get(run.number)
        if case is None:
            return None if is_closed else math.inf
        again_at = self._review_recoveries(run, case, now) if case.recoveries else math.inf
        if case.ladder is not None:
            return self._climb(lease, case, case.ladder, now)
        if case.recoveries and is_closed:
            return again_at
        if is_closed:
            self._finish(run, "recovered" if run.role == "loop blocker" else "ended", now)
            return None
        for incident in [e for e in case.incidents.values() if e.id not in case.recoveries]:
            if incident.is_observed and incident.cause["reason"] == "repetition":
                _forget_broken_cycle(run)
            holds = _holds(incident, lease)
            if not holds and incident.is_observed and self._is_giving_up(run, incident, now):
                again_at = min(again_at, now + _UNWINDING_LOOK_SECONDS)
            elif not holds:
                del case.incidents[incident.id]
                self._remember(now, self._report("recovered", run, incident))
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

    def _is_giving_up(self, run: Run, incident: _Incident, now: float) -> bool:
        """A cancel or an error closes the stalled step too, and that is no recovery yet."""
        steps, task = run.finished_steps()[-1:], run.block.task
        has_failed = any(failed and ended >= run.progress_at() for _, _, ended, failed in steps)
        is_cancelled = task is not None and task.cancelling() > run.block.cancelling_at_entry
        incident.lapsed_at = min(incident.lapsed_at, now)
        is_recent = now < incident.lapsed_at + self._settings.abort_grace
        return (run.block.has_left and run.block.failed) or (
            is_recent and (has_failed or is_cancelled)
        )

    def _stop(self, lease: Lease, case: _Case, incident: _Incident, now: float) -> None:
        """Only the stalled step, if the session can recover from that."""
        attempt = attempt_to_stop(lease, incident.condition, self._census)
        if attempt is None:
            self._mark(lease, case, incident, now, told=None)
            return
        stop = step_stop(self._stop_for(incident))
        ladder = self._ladder(attempt, stop)
        if attempt.request_abort(stop) is stop:
            case.recoveries[incident.id] = Recovery(attempt, stop, ladder, now)
            if incident.stall == lease.stall:
                # A sibling that is overdue too needs an incident of its own.
                lease.stall += 1
        else:
            incident.is_put_off = True  # That attempt has just ended, so look again.
        lease.run.mark_urgent()

    def _review_recoveries(self, run: Run, case: _Case, now: float) -> float:
        soonest = math.inf
        for id, recovery in list(case.recoveries.items()):
            if run.stop is not None:
                break
            self._abort_sessions_in(recovery, now)
            if (again_at := recovery.advance(now)) is not None:
                soonest = min(soonest, again_at)
            elif recovery.is_saved and run.abort.decide_outcome(id, is_saved=True):
                self._report_saved(run, case, id, now)
            elif run.abort.fate is None and run.closed:
                self._report_failure(run, case, recovery.ladder)
                del case.recoveries[id]
            else:
                run.mark_urgent()  # Its abort is on the way.
        return soonest

    def _abort_sessions_in(self, recovery: Recovery, now: float) -> None:
        attempt = recovery.attempt
        if attempt.abort.shields or recovery.stop.settled.done():
            return
        for child in filter(recovery.ladder.claims.reaches, attempt.sessions()):
            lease = self._leases.get(child.number)
            if lease is not None and child.stop is None and not child.options.observe:
                summary = f"Its parent's step {recovery.stop.step!r} stalled, and was stopped."
                self._abort_child(lease, recovery.stop, summary, now)
            if child.stop is not None:
                recovery.children.add(child)

    def _report_saved(self, run: Run, case: _Case, id: str, now: float) -> None:
        recovery, incident = case.recoveries.pop(id), case.incidents.pop(id)
        stopped = {
            "recoveries": recovery.number,
            "recoveriesLeft": run.options.recover - recovery.number,
            "leftRunning": self._listed(recovery.ladder.claims.left(), run),
        }
        # A daemon that knows nothing of `stopped` still closes the incident.
        self._remember(now, self._report("recovered", run, incident, stopped=stopped))

    def _stop_for(self, incident: _Incident) -> Stop:
        cause, grace = incident.cause, self._settings.abort_grace
        return Stop(cause["reason"], cause.get("step"), cause.get("stuckAt"), incident.id, grace)

    def _mark(
        self, lease: Lease, case: _Case, incident: _Incident, now: float, told: Stop | None
    ) -> None:
        run, stop = lease.run, self._stop_for(incident)
        if run.stop is not None:
            return
        if told is not None:
            stop.told = told.told
        ladder = self._ladder(run, stop)
        if run.request_abort(stop) is stop:
            self._begin_abort(run, case, ladder, now)

    def _begin_abort(self, run: Run, case: _Case, ladder: Ladder, now: float) -> None:
        """It takes over from any steps that were being stopped."""
        case.ladder, case.fail_at = ladder, now + self._settings.abort_grace
        for id, recovery in list(case.recoveries.items()):
            recovery.give_up()
            if recovery.is_saved and run.abort.decide_outcome(id, is_saved=True):
                self._report_saved(run, case, id, now)
            else:
                ladder.take_over(recovery.ladder)
                case.children |= recovery.children
        case.recoveries.clear()

    def _adopt(self, lease: Lease, stop: Stop, account: Account, now: float) -> None:
        """The run was marked from outside the keeper: by its spending, or by a step's exit."""
        run, stop.account = lease.run, None
        case = self._cases.setdefault(run.number, _Case())
        self._begin_abort(run, case, self._ladder(run, stop), now)
        if stop.incident_id in case.incidents:
            return
        cause = {
            "reason": stop.reason,
            "summary": account.summary,
            "step": stop.step,
            "stuckAt": stop.stuck_at,
            "stuckFile": (account.snapshot or {}).get("stuckFile"),
        }
        incident = _Incident(stop.incident_id, cause, None, None, taken=account.snapshot)
        case.incidents[incident.id] = incident
        if (child := run.holder.runs.get(account.child or 0)) and child.stop is not None:
            case.children.add(child)
        self._snapshot(lease, incident, now)
        incident.taken = None
        self._report("opened", run, incident)

    def _ladder(self, run: Run, stop: Stop) -> Ladder:
        return Ladder(run, stop, self._census, self._callbacks, self._settings.interrupt)

    def _climb(self, lease: Lease, case: _Case, ladder: Ladder, now: float) -> float | None:
        run = lease.run
        if not run.abort.shields and (now >= case.cascade_at or run.closed):
            self._cascade(run, case, now)
        again_at = ladder.climb(now)
        case.children = {each for each in case.children if each.number in run.holder.runs}
        if ladder.finished and not case.children:
            left = self._listed(ladder.claims.left(), run)
            strays = [each for each in left if each["kind"] == "task"]
            self._finish(run, "aborted", now, leftRunning=left, strayTasks=strays)
            return None
        if case.failure is None and now >= case.fail_at:
            self._report_failure(run, case, ladder)
        if case.failure is not None:
            self.leaked[run.number] = len(ladder.threads)
        return again_at if case.failure else min(again_at, case.fail_at)

    def _report_failure(self, run: Run, case: _Case, ladder: Ladder) -> None:
        threads = self._threads_of_family(run) or ladder.threads
        case.failure = {
            "blockExited": run.closed,
            "leakedThreads": [brief(each, run.block.package) for each in threads[:LISTED_MAX]],
            "notStopped": self._listed(ladder.not_stopped(), run),
        }
        for incident in case.incidents.values():
            self._report("failed", run, incident, **case.failure)

    def _listed(self, work: list[Started], run: Run) -> list[Json]:
        return [brief_of_work(each, self._census, run.block.package) for each in work[:LISTED_MAX]]

    def _threads_of_family(self, run: Run) -> list[Worker]:
        case = self._cases.get(run.number)
        if case is None or case.ladder is None:
            return []
        inherited = [each for child in case.children for each in self._threads_of_family(child)]
        return list({each.strand: each for each in (*case.ladder.threads, *inherited)}.values())

    def _cascade(self, run: Run, case: _Case, now: float) -> None:
        """Children that are opened later belong to the clean-up, and get its time."""
        assert run.stop is not None and case.ladder is not None
        case.cascade_at = now + run.stop.cleanup
        for child in filter(case.ladder.claims.reaches, run.children()):
            lease = self._leases.get(child.number)
            if lease is None:
                case.cascade_at = now  # The keeper has yet to meet it.
                continue
            if child.stop is None and not child.options.observe:
                summary = f"Its parent, {run.options.id!r}, was aborted for {run.stop.reason}."
                self._abort_child(lease, run.stop, summary, now)
            if child.stop is not None:
                case.children.add(child)

    def _abort_child(self, lease: Lease, parents: Stop, summary: str, now: float) -> None:
        child = lease.run
        cause = {"reason": "parent_aborted", "summary": summary}
        incident = _Incident(derived_id(child.id, "parent_aborted"), cause, None, None)
        case = self._cases.setdefault(child.number, _Case())
        case.incidents[incident.id] = incident
        self._snapshot(lease, incident, now)
        self._report("opened", child, incident)
        self._mark(lease, case, incident, now, told=parents)
        # All of a family is marked before any of it is stopped, so each block's exit sees all.
        if child.stop is not None:
            self._cascade(child, case, now)
        child.mark_urgent()

    def _snapshot(
        self, lease: Lease, incident: _Incident, now: float, standalone: bool = False
    ) -> None:
        run, cause, scopes = lease.run, incident.cause, list(lease.run.scopes)
        limit = lease.overdue.get(incident.condition or "")
        scope = limits.stalled_scope(limit.scope if limit else run.root, scopes)
        cause.setdefault("step", limits.step_name(scope))
        cause.setdefault("inactiveMs", max(limits.floor_ms(now - run.progress_at()), 0))
        heading = heading_of(run, self._hello, incident.id, cause, standalone)
        try:
            if incident.taken is not None:
                snapshot, place = snapshot_text(heading, incident.taken), None
            else:
                blocker = self._blocker(lease)
                snapshot, place = take_snapshot(run, scope, self._census, heading, blocker)
            if not cause.get("stuckAt"):
                cause |= place_fields(place)
            report = self._report_of("snapshot", run, incident, standalone=standalone)
            if self._outbox.upload(report, incident.id, snapshot):
                return
            problem = "too many snapshots were waiting in the agent for Redis"
        except Exception as error:
            problem = f"the agent could not take it ({type(error).__name__})"
        self._report("snapshot", run, incident, standalone=standalone, error=problem)

    def _blocker(self, lease: Lease) -> Worker | None:
        """The run's task that blocks its loop, which need not be one that the session awaits."""
        run = lease.run
        if run.block.loop is None or lease.loop is None or not lease.loop.is_blocked_by(run):
            return None
        task = asyncio.current_task(run.block.loop)
        return None if task is None else self._census.task_worker(task)

    def _finish(self, run: Run, kind: str, now: float, **extra: object) -> None:
        case = self._cases.pop(run.number)
        self.leaked.pop(run.number, None)
        if case.ladder is not None:
            case.ladder.abandon()
        for recovery in case.recoveries.values():
            recovery.give_up()
        for incident in case.incidents.values():
            self._remember(now, self._report(kind, run, incident, **extra))
        if run.parent is not None and run.parent.stop is not None:
            run.parent.mark_urgent()

    def abandon(self, run: Run, now: float) -> None:
        """The watchdog is closing before the run has."""
        if run.number in self._cases:
            self._finish(run, "ended", now)

    def report_again(
        self, open_incidents: Mapping[str, str], to_obey: Collection[str], since: float
    ) -> None:
        """Redis has forgotten, so it may have lost outcomes that it had acknowledged."""
        unanswered = dict(open_incidents)
        for at, report in self._outcomes:
            if unanswered.pop(report["incident"], None) is not None or at >= since:
                self._outbox.report(report)
        for incident_id, run in unanswered.items():
            if not run.isdecimal() or int(run) not in self._leases:
                self._outbox.report({"kind": "ended", "incident": incident_id})
            elif (
                incident_id not in to_obey
                and incident_id not in self._cases.get(int(run), _Case()).incidents
            ):
                self._outbox.report({"kind": "recovered", "incident": incident_id})
        for number, case in self._cases.items():
            for incident in case.incidents.values() if case.ladder or case.recoveries else ():
                self._report("opened", self._leases[number].run, incident)

    def _remember(self, now: float, report: Json) -> None:
        self._outcomes.append((now, report))

    def _report(self, kind: str, run: Run, incident: _Incident, **extra: object) -> Json:
        report = self._report_of(kind, run, incident, **extra)
        self._outbox.report(report)
        return report

    @staticmethod
    def _report_of(kind: str, run: Run, incident: _Incident, **extra: object) -> Json:
        """A report stands alone, since Redis may have lost the incident that it is about."""
        return {
            "kind": kind,
            "incident": incident.id,
            "run": run.number,
            "session": identity(run),
            "cause": incident.cause,
            **extra,
        }


def _holds(incident: _Incident, lease: Lease) -> bool:
    condition = incident.condition
    is_stalled = condition in lease.overdue or condition in lease.reprieved
    return condition is None or is_stalled or condition == lease.cycle_key


def _forget_broken_cycle(run: Run) -> None:
    """An abort for repetition is never declined, but a run that is only observed may recover."""
    if run.limits.forget_broken_cycle(run.options.max_repeats):
        run.mark_urgent()
