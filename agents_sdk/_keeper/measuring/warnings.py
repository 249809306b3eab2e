"""Warnings: a step or a task has grown old, or calls have begun to repeat."""

import math
import weakref
from functools import partial

from agents_sdk._errors import StallWarning
from agents_sdk._inspect.census import Census, stuck_at
from agents_sdk._inspect.waiting import Links
from agents_sdk._inspect.worker import Worker
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.leases import Lease, Leases, identity
from agents_sdk._model.run import Run
from agents_sdk._model.strands import Task
from agents_sdk._runtime import frames
from agents_sdk._snapshot.masking import shown_name
from agents_sdk._snapshot.place import place_fields
from agents_sdk._util.callback_threads import CallbackThreads
from agents_sdk.wire import STOPPED_REASON, STOPPED_SUMMARY, derived_id

CALLBACK_SECONDS_MAX = 5.0
# A session that leaks tasks by the thousand has one problem, not thousands.
OVERDUE_TASKS_A_SCAN_MAX = 10


class Warnings:
    def __init__(
        self, leases: Leases, outbox: Outbox, census: Census, callbacks: CallbackThreads
    ) -> None:
        self._leases = leases
        self._outbox = outbox
        self._census = census
        self._callbacks = callbacks
        # Asking a task its age is impossible, so it counts from when a scan first saw it.
        self._first_seen: weakref.WeakKeyDictionary[Task, float] = weakref.WeakKeyDictionary()

    def review(self, lease: Lease, now: float) -> float:
        """Gives the warnings that are due, and returns when the next may be."""
        run = lease.run
        if (repetition := run.limits.take_repeat_warning()) is not None:
            calls = " → ".join(map(shown_name, repetition.tools))
            summary = f"The same calls ({calls}) gave the same results {repetition.turns} times."
            step = limits.status_and_step(run, list(run.scopes))[1]
            self._warn(run, repetition.at, "repetition", step, repetition.place, 0.0, summary)
        while run.diagnostics.warnings_due and (due := run.diagnostics.take_warning()):
            self._warn(run, None, due.reason, due.step, due.stuck_at, 0.0, due.summary)
        has_none = run.options.warn_after == run.options.max_task_age == math.inf
        if has_none or run.closed or run.stop is not None:
            return math.inf
        return min(self._slow_steps(lease, now), self._overdue_tasks(lease, now))

    def tell(self, run: Run, warning: StallWarning) -> None:
        for callback in list(run.diagnostics.warning_callbacks):
            self._callbacks.call(partial(callback, warning), run.block.loop, CALLBACK_SECONDS_MAX)

    def _slow_steps(self, lease: Lease, now: float) -> float:
        run, after = lease.run, lease.run.options.warn_after
        if after == math.inf:
            return math.inf
        run.note_next_warning(math.inf)
        scopes, soonest = list(run.scopes), math.inf
        for scope in scopes:
            if scope.kind != "step" or scope.warned or scope.closed:
                continue
            due = self._leases.credited(lease, scope, scope.began, after)
            leaves = (
                [each for each in limits.leaves_of(run, scopes) if limits.is_under(each, scope)]
                if due <= now
                else []
            )
            if leaves and all(leaf.in_wait for leaf in leaves):
                due = now + after  # A declared wait is not slowness.
            if due > now:
                soonest = min(soonest, due)
                continue
            scope.warned = True
            leaf, step = limits.stalled_scope(scope, scopes), limits.step_name(scope)
            place = self._census.place_of(leaf)
            summary = f"Step {step!r} has run for {now - scope.began:.1f} s, past {after:g} s."
            quiet = now - limits.progress_in(scope, scopes)
            self._warn(run, (id(scope), scope.began), "slow_step", step, place, quiet, summary)
        run.note_next_warning(soonest - after)
        return soonest

    def _overdue_tasks(self, lease: Lease, now: float) -> float:
        run, most = lease.run, lease.run.options.max_task_age
        if most == math.inf:
            return math.inf
        warned = 0
        for task in self._census.tasks_of(run):
            if task is run.block.task or task.done():
                continue
            seen = self._first_seen.setdefault(task, now)
            if seen + most > now or self._leases.credited(lease, lease.run.root, seen, most) > now:
                continue
            worker = self._census.task_worker(task)
            if worker.scope.in_wait or self._is_main_task(run, task):
                continue
            self._first_seen[task] = math.inf
            if (warned := warned + 1) <= OVERDUE_TASKS_A_SCAN_MAX:
                place = self._place_of(run, worker)
                name = shown_name(worker.name)
                summary = f"Task {name!r} has run for {now - seen:.1f} s, past {most:g} s."
                step = limits.step_name(worker.scope)
                self._warn(run, (id(task), seen), "task_overdue", step, place, now - seen, summary)
        return now + min(max(most / 10, 0.05), 5.0)

    def _place_of(self, run: Run, task: Worker) -> str | None:
        """A task made straight from `to_thread` has the user's code only in its job."""
        if place := frames.users_place(task.frames, run.block.package):
            return place
        awaited = Links(run).of(task).strands
        threads = [each for each in self._census.threads_of(run) if each.strand in awaited]
        return stuck_at(run, task.scope, threads or [task])

    def _is_main_task(self, run: Run, task: Task) -> bool:
        return any(each.inner_task is task for each in self._census.threads_of(run))

    def _warn(
        self,
        run: Run,
        subject: object,
        reason: str,
        step: str | None,
        place: str | None,
        quiet: float,
        summary: str,
    ) -> None:
        where = place_fields(place)
        self._outbox.report(
            {
                "kind": "warning",
                "id": derived_id(run.id, reason, subject),
                "run": run.number,
                "session": identity(run),
                "cause": {
                    "reason": reason,
                    "step": step,
                    **where,
                    "inactiveMs": max(limits.floor_ms(quiet), 0),
                    "summary": summary,
                },
            }
        )
        self.tell(run, StallWarning(reason, step, where["stuckAt"], summary))


def report_stop(outbox: Outbox, run: Run) -> None:
    """As a warning, since that pages nobody under a daemon that does not know the reason."""
    outbox.report(
        {
            "kind": "warning",
            "id": derived_id(run.id, STOPPED_REASON),
            "run": run.number,
            "session": identity(run),
            "cause": {"reason": STOPPED_REASON, "summary": STOPPED_SUMMARY},
        }
    )
