"""Carries out the stop of a step, or the abort of a session and its children, to its end."""

import math
from collections.abc import Mapping

from agents_sdk._abort.ladder import Ladder
from agents_sdk._inspect.census import Census
from agents_sdk._inspect.worker import Worker
from agents_sdk._keeper.measuring.leases import Lease
from agents_sdk._keeper.obeying.cases import Case, Incident
from agents_sdk._keeper.obeying.lone_cancel import LoneCancel, task_to_cancel
from agents_sdk._keeper.obeying.recovery import Recovery, step_stop
from agents_sdk._keeper.obeying.reports import LISTED_MAX, Reports
from agents_sdk._keeper.settings import Settings
from agents_sdk._model.abort import Account, Stop
from agents_sdk._model.attempts import Attempt
from agents_sdk._model.run import Run
from agents_sdk._snapshot.briefs import brief
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.wire import derived_id


class Aborts:
    def __init__(
        self,
        settings: Settings,
        leases: Mapping[int, Lease],
        cases: dict[int, Case],
        reports: Reports,
        census: Census,
        callbacks: CallbackThreads,
    ) -> None:
        self._settings = settings
        self._leases = leases
        self._cases = cases
        self._reports = reports
        self._census = census
        self._callbacks = callbacks
        self.leaked: dict[int, int] = {}
        """For each run whose abort failed, how many of its threads run on."""

    def stop_step(
        self, lease: Lease, case: Case, incident: Incident, attempt: Attempt, now: float
    ) -> None:
        stop = step_stop(incident.stop(self._settings.abort_grace))
        ladder = self._ladder(attempt, stop)
        if attempt.request_abort(stop) is stop:
            case.recoveries[incident.id] = Recovery(attempt, stop, ladder, now)
            if incident.stall == lease.stall:
                # A sibling that is overdue too needs an incident of its own.
                lease.stall += 1
        else:
            incident.is_put_off = True  # That attempt has just ended, so look again.
        lease.run.mark_urgent()

    def review_recoveries(self, run: Run, case: Case, now: float) -> float:
        soonest = math.inf
        for id, recovery in list(case.recoveries.items()):
            if run.stop is not None:
                break
            self._abort_sessions_in(recovery, now)
            if (again_at := recovery.advance(now)) is not None:
                soonest = min(soonest, again_at)
            elif recovery.is_saved and run.abort.decide_outcome(id, is_saved=True):
                self._reports.saved(run, case, id, now)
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

    def mark(
        self, lease: Lease, case: Case, incident: Incident, now: float, told: Stop | None
    ) -> None:
        run, stop = lease.run, incident.stop(self._settings.abort_grace)
        if run.stop is not None:
            return
        if told is not None:
            stop.told = told.told
        elif not case.recoveries and (task := task_to_cancel(run, self._census)):
            if run.request_abort(stop) is stop:
                case.cancel = LoneCancel(run, stop, task, self._census, now)
            return
        ladder = self._ladder(run, stop)
        if run.request_abort(stop) is stop:
            self._begin_abort(run, case, ladder, now)

    def _begin_abort(self, run: Run, case: Case, ladder: Ladder, now: float) -> None:
        """It takes over from any steps that were being stopped."""
        case.ladder, case.fail_at = ladder, now + self._settings.abort_grace
        for id, recovery in list(case.recoveries.items()):
            recovery.give_up()
            if recovery.is_saved and run.abort.decide_outcome(id, is_saved=True):
                self._reports.saved(run, case, id, now)
            else:
                ladder.take_over(recovery.ladder)
                case.children |= recovery.children
        case.recoveries.clear()

    def adopt(self, lease: Lease, stop: Stop, account: Account, now: float) -> None:
        """The run was marked from outside the keeper: by its spending, or by a step's exit."""
        run, stop.account = lease.run, None
        case = self._cases.setdefault(run.number, Case())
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
        incident = Incident(stop.incident_id, cause, None, None, taken=account.snapshot)
        case.incidents[incident.id] = incident
        if (child := run.holder.runs.get(account.child or 0)) and child.stop is not None:
            case.children.add(child)
        self._reports.snapshot(lease, incident, now)
        incident.taken = None
        self._reports.send("opened", run, incident)

    def _ladder(self, run: Run, stop: Stop) -> Ladder:
        return Ladder(run, stop, self._census, self._callbacks, self._settings.interrupt)

    def follow_cancel(
        self, lease: Lease, case: Case, cancel: LoneCancel, now: float
    ) -> float | None:
        run = lease.run
        if cancel.has_sufficed:
            self.finish(run, "aborted", now, leftRunning=[], strayTasks=[])
            return None
        if (until := cancel.wait_until(now)) is not None:
            return until
        case.cancel, ladder = None, cancel.hand_over(self._ladder(run, cancel.stop))
        self._begin_abort(run, case, ladder, cancel.began)
        return self.climb(lease, case, ladder, now)

    def climb(self, lease: Lease, case: Case, ladder: Ladder, now: float) -> float | None:
        run = lease.run
        if not run.abort.shields and (now >= case.cascade_at or run.closed):
            self._cascade(run, case, now)
        again_at = ladder.climb(now)
        if case.children:
            case.children = {each for each in case.children if each.number in run.holder.runs}
        if ladder.finished and not case.children:
            left = self._reports.listed(ladder.claims.left(), run)
            strays = [each for each in left if each["kind"] == "task"]
            self.finish(run, "aborted", now, leftRunning=left, strayTasks=strays)
            return None
        if case.failure is None and now >= case.fail_at:
            self._report_failure(run, case, ladder)
        if case.failure is not None:
            self.leaked[run.number] = len(ladder.threads)
        return again_at if case.failure else min(again_at, case.fail_at)

    def _report_failure(self, run: Run, case: Case, ladder: Ladder) -> None:
        threads = self._threads_of_family(run) or ladder.threads
        case.failure = {
            "blockExited": run.closed,
            "leakedThreads": [brief(each, run.block.package) for each in threads[:LISTED_MAX]],
            "notStopped": self._reports.listed(ladder.not_stopped(), run),
        }
        for incident in case.incidents.values():
            self._reports.send("failed", run, incident, **case.failure)

    def _threads_of_family(self, run: Run) -> list[Worker]:
        case = self._cases.get(run.number)
        if case is None or case.ladder is None:
            return []
        inherited = [each for child in case.children for each in self._threads_of_family(child)]
        return list({each.strand: each for each in (*case.ladder.threads, *inherited)}.values())

    def _cascade(self, run: Run, case: Case, now: float) -> None:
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
        incident = Incident(derived_id(child.id, "parent_aborted"), cause, None, None)
        case = self._cases.setdefault(child.number, Case())
        case.incidents[incident.id] = incident
        self._reports.snapshot(lease, incident, now)
        self._reports.send("opened", child, incident)
        self.mark(lease, case, incident, now, told=parents)
        # All of a family is marked before any of it is stopped, so each block's exit sees all.
        if child.stop is not None:
            self._cascade(child, case, now)
        child.mark_urgent()

    def finish(self, run: Run, kind: str, now: float, **extra: object) -> None:
        case = self._cases.pop(run.number)
        self.leaked.pop(run.number, None)
        if case.ladder is not None:
            case.ladder.abandon()
        elif case.cancel is not None:
            case.cancel.stop.note_released()
        for recovery in case.recoveries.values():
            recovery.give_up()
        for incident in case.incidents.values():
            self._reports.conclude(now, kind, run, incident, **extra)
        if run.parent is not None and run.parent.stop is not None:
            run.parent.mark_urgent()
