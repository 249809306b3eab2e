"""Samples the gaps and durations in healthy runs, as evidence for `session-watchdog suggest`.

The keeper looks, so that `touch` and `step` need do nothing more. A gap is known only to within two
looks, and always errs long: a limit that follows from it is never too tight.
"""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, field

from agents_sdk._keeper.beating.outbox import Outbox, Series
from agents_sdk._keeper.measuring.limits import leaves_of
from agents_sdk._model.run import HISTORY_MAX, Run, Scope
from agents_sdk._snapshot.masking import shown_name
from agents_sdk.wire.buckets import bucket_of

RUNS_FOLLOWED_MAX = 200
STEP_NAMES_MAX = 100
HOSTED_NAMES_MAX = 500
SCOPES_A_RUN_MAX = 100
_LOOK_SECONDS = 0.1
# A limit must allow for a slow failure that the run survives. A quick one is no evidence.
_QUICK_FAILURE_SECONDS = 1.0
_HOST_LABELS = ("job", "queue"), ("route", "method")

_StepKey = tuple[str | None, float]
"""A step's name and beginning."""


@dataclass(slots=True)
class _Trace:
    """What has been seen of one run. It counts only if the run ends well."""

    run: Run
    gap: float = 0.0
    """The longest that the session's own idle limit had to allow."""
    gap_until_served: float | None = None
    """What a request does after its response has a limit of its own."""
    quiet: dict[Scope, tuple[str | None, float]] = field(default_factory=dict)
    """Each leaf at the last look, with its measure and its latest progress then."""
    seen: list[Scope] = field(default_factory=list)
    """What was open at the last look."""
    step_gaps: dict[_StepKey, dict[str, float]] = field(default_factory=dict)
    """The longest gap so far in each open step, by measure."""
    last_end: float | None = None
    """Of the last step counted. Two ends may be equal, but are never the same object."""
    samples: Counter[tuple[Series, int]] = field(default_factory=Counter)

    def add_gap(self, scope: Scope, measure: str | None, seconds: float) -> None:
        """It counts for the leaf, and for everything that the leaf's idle limit came from."""
        while scope.kind == "step":
            gaps = self.step_gaps.setdefault((scope.name, scope.began), {})
            for each in ("gap", measure or "gap"):
                gaps[each] = max(gaps.get(each, 0.0), seconds)
            # A call's default limit gives way to any that is set around it.
            if scope.idle != scope.parent.idle and not scope.has_default_limit:
                return
            scope, measure = scope.parent, scope.parent.measure
        self.gap = max(self.gap, seconds)


class Histograms:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._traces: dict[int, _Trace] = {}
        # A run's history has its waits too, so a name counts once it has been seen as a step's.
        self._step_names: dict[str | None, str] = {}
        self._first_measures: dict[str | None, str] = {}
        """By a call's name. Every call has that phase, even if it is over between two looks."""
        self._hosted: set[Series] = set()
        self._looked_at = -math.inf

    def follow(self, run: Run) -> None:
        if len(self._traces) < RUNS_FOLLOWED_MAX and run.role != "loop blocker":
            self._traces[run.number] = _Trace(run)

    def look(self, now: float) -> None:
        if now >= self._looked_at + _LOOK_SECONDS:
            before, self._looked_at = self._looked_at, now
            for trace in self._traces.values():
                self._look_at(trace, before, now)

    def finish(self, run: Run) -> None:
        trace = self._traces.pop(run.number, None)
        if trace is None or not run.closed or run.block.failed or run.stop is not None:
            return
        self._look_at(trace, self._looked_at, run.clock())
        trace.samples[("gap", None), bucket_of(trace.gap)] += 1
        for series in self._series_of_host(run):
            trace.samples[series, bucket_of(trace.gap_until_served or trace.gap)] += 1
        for (series, bucket), times in trace.samples.items():
            self._outbox.count(series, bucket, times)

    def _series_of_host(self, run: Run) -> list[Series]:
        """For a request's or a job's session, and for children that have their limit from it."""
        labels = run.options.labels or {}
        # A job that a request runs at once has the request's labels too.
        measure = next((a for a, b in _HOST_LABELS if a in labels and b in labels), None)
        if measure is None or (measure == "route" and not labels["route"].startswith("/")):
            return []
        above = run.parent.options if run.parent else None
        if above and (above.labels or {}).get(measure) == labels[measure]:
            # Not the limit that the parent has by now, which its response may have changed.
            is_inherited = run.options.idle == above.idle and run.limits.background_idle is None
            if not is_inherited:
                return []
        series: Series = measure, shown_name(labels[measure])
        if len(self._hosted) < HOSTED_NAMES_MAX:
            self._hosted.add(series)
        hosts = [("jobHost", each) for each in run.holder.job_hosts if measure == "job"]
        return [series if series in self._hosted else (measure, None), *hosts]

    def _look_at(self, trace: _Trace, before: float, now: float) -> None:
        run = trace.run
        # A gap that began and ended since the last look is no longer than this.
        unseen = now - max(before, run.root.began)
        trace.gap = max(trace.gap, unseen)
        for leaf, (measure, since) in trace.quiet.items():
            trace.add_gap(leaf, measure, now - since)
        if (client := run.limits.client) and client.is_served and trace.gap_until_served is None:
            trace.gap_until_served = trace.gap
        if run.history and run.history[-2] is not trace.last_end:
            self._count_finished_steps(trace, unseen, now)
        scopes = list(run.scopes)
        leaves = [leaf for leaf in leaves_of(run, scopes) if leaf.run is run and not leaf.in_wait]
        trace.seen = scopes
        if len(scopes) > SCOPES_A_RUN_MAX:
            leaves = heapq.nsmallest(SCOPES_A_RUN_MAX, leaves, key=lambda leaf: leaf.last)
            trace.seen = scopes[:SCOPES_A_RUN_MAX] + leaves
        trace.quiet = {leaf: (leaf.measure, max(leaf.last, run.outside.last)) for leaf in leaves}
        for scope in trace.seen:
            if scope.name not in self._step_names and scope.kind == "step":
                self._learn_name(scope.name or "", scope.measure)
        if len(trace.step_gaps) > 3 * SCOPES_A_RUN_MAX:  # Their ends have left the history.
            still_open = {(scope.name, scope.began) for scope in trace.seen}
            trace.step_gaps = {k: gap for k, gap in trace.step_gaps.items() if k in still_open}

    def _learn_name(self, name: str, measure: str | None) -> None:
        if len(self._step_names) < STEP_NAMES_MAX:
            self._step_names[name] = shown_name(name)
            if measure is not None:
                self._first_measures[name] = "firstToken" if measure == "tokenGap" else measure

    def _count_finished_steps(self, trace: _Trace, unseen: float, now: float) -> None:
        # Before the history is read, so that each of these is in it or has been pushed out.
        missing = {(s.name, s.began) for s in trace.seen if s.closed and s.kind == "step"}
        history = trace.run.finished_steps()
        for name, began, ended, failed in reversed(history):
            if ended is trace.last_end:
                break
            missing.discard((name, began))
            self._count(trace, (name, began), ended, failed, unseen)
        else:
            # Left out, a slow step that many quick ones follow would get too tight a limit.
            for key in missing if len(history) == HISTORY_MAX else ():
                self._count(trace, key, now, False, unseen)
        trace.last_end = history[-1][2]

    def _count(
        self, trace: _Trace, key: _StepKey, ended: float, failed: bool, unseen: float
    ) -> None:
        name, began = key
        seconds = ended - began
        gaps = {"gap": 0.0, self._first_measures.get(name, "gap"): 0.0}
        gaps |= trace.step_gaps.pop(key, {})
        is_evidence = not failed or seconds >= _QUICK_FAILURE_SECONDS
        if is_evidence and (shown := self._step_names.get(name)) is not None:
            for measure, gap in gaps.items():
                trace.samples[(measure, shown), bucket_of(min(max(gap, unseen), seconds))] += 1
            trace.samples[("duration", shown), bucket_of(seconds)] += 1
