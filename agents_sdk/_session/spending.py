"""Charges a run and its parents, and aborts in the spender's own call when a budget is passed.

The keeper may be late and the daemon away, so the spender does the first half of the incident
itself: the snapshot and the mark. The keeper then adopts the marked runs.
"""

import sys
from contextlib import suppress
from decimal import Decimal

from agents_sdk._abort.at_progress import check_progress
from agents_sdk._errors import Abort, StallWarning
from agents_sdk._inspect.census import Census
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.abort import Account, Stop
from agents_sdk._model.budget import EXACT, Amounts, Gauge, Tally, gauges
from agents_sdk._model.run import Run, Scope
from agents_sdk._model.strands import running_strand
from agents_sdk._runtime.frames import frame_at, stack, users_place
from agents_sdk._runtime.tasks import running_loop
from agents_sdk._snapshot.build import snapshot_body
from agents_sdk._snapshot.capture import capture
from agents_sdk._snapshot.masking import shown_name
from agents_sdk.wire import derived_id

_CHAIN_MAX = 10


def tally_of(run: Run) -> Tally:
    left: dict[str, Decimal] = {}
    low = False
    for each in run.lineage():
        for gauge in gauges(each.options.budget, each.spending.spent):
            rest = max(EXACT.subtract(gauge.limit, gauge.spent), Decimal(0))
            left[gauge.name] = min(rest, left.get(gauge.name, rest))
            low |= gauge.is_low
    tokens, steps = (int(left[name]) if name in left else None for name in ("tokens", "steps"))
    return Tally(*run.spending.spent, tokens, left.get("usd"), steps, low)


def spend(scope: Scope, amounts: Amounts, is_advance: bool = False) -> list[Run]:
    """Returns the runs that paid. An advance is given back if this raises the abort."""
    # A child that has ended may leave a task behind, whose spending is still its parents'.
    runs = [run for run in scope.run.lineage() if not run.closed]
    if not runs:
        return runs
    passed: dict[Run, Gauge] = {}
    news: list[tuple[Run, Gauge]] = []
    with scope.run.holder.spending:
        for run in runs:
            run.spending.add(amounts)
        for run in runs:
            now = list(gauges(run.options.budget, run.spending.spent))
            over = next((each for each in now if each.is_over), None)
            if over and not (run.options.observe or run.holder.is_observed()):
                passed[run] = over
                continue
            gauge = over or next((each for each in now if each.is_low), None)
            if gauge and run.spending.is_first_warning(_warning_reason(gauge)):
                news.append((run, gauge))
    for run, gauge in news:
        _warn(run, gauge, scope)
    if passed:
        _mark(runs, passed, scope)
    try:
        for run in runs:
            if run.stop is not None:
                is_exhausted = bool(passed) or run.stop.reason == "budget_exhausted"
                check_progress(run, asks_to_work=True, spends=is_exhausted)
                if is_exhausted and _is_next_job(run, run.stop):
                    raise Abort
    except Abort:
        if is_advance:
            refund(runs, amounts)
        raise
    return runs


def refund(runs: list[Run], amounts: Amounts) -> None:
    for run in runs:
        with run.holder.spending:
            run.spending.refund(amounts)


def _is_next_job(run: Run, stop: Stop) -> bool:
    """A thread that got the abort is left to clean up, but a pool soon gives it other work."""
    strand = running_strand()
    if not isinstance(strand, int) or running_loop() is not None:
        return False
    if strand == run.root.strand or strand not in stop.told or run.abort.shields or run.suspended:
        return False
    error = sys.exception()
    for _ in range(_CHAIN_MAX):
        if not isinstance(error, Exception):
            break
        error = error.__context__
    return error is None


def _warning_reason(gauge: Gauge) -> str:
    return "budget_exhausted" if gauge.is_over else "budget_low"


def _spender(scope: Scope) -> Worker:
    # Whoever reads the bill of another process is not where the money was spent.
    frames = (
        [] if scope.run.root.strand is None and scope.run.session is None else stack(frame_at(1))
    )
    strand = running_strand()
    if not isinstance(strand, int):
        # Below the task's own frames are those of the loop that runs it.
        with suppress(ValueError):
            frames = frames[frames.index(getattr(strand.get_coro(), "cr_frame", frames[0])) :]
    return Worker(strand, frames, scope)


def _step_and_place(spender: Worker) -> tuple[str | None, str | None]:
    scope = spender.scope
    step = scope.run.diagnostics.doing if scope.kind == "session" else scope.name
    place = users_place(spender.frames, scope.run.block.package)
    return step and shown_name(step), place and shown_name(place)


def _warn(run: Run, gauge: Gauge, scope: Scope) -> None:
    state = "has been passed, but is only observed" if gauge.is_over else "is running low"
    step, place = _step_and_place(_spender(scope))
    summary = f"Its budget {state}: it has spent {gauge}."
    run.diagnostics.add_warning(StallWarning(_warning_reason(gauge), step, place, summary))
    run.call_keeper()


def _mark(runs: list[Run], passed: dict[Run, Gauge], scope: Scope) -> None:
    """Marks the outermost run that is past its budget, and those between it and the spender."""
    spender, census = _spender(scope), Census(sees_own_thread=True)
    planned: list[tuple[Run, Stop]] = []
    above: tuple[Run, Stop] | None = None
    for run in reversed(runs):
        if run.options.observe or run.stop is not None:
            # Below a run that is aborted already, the keeper tells children from clean-up.
            above = None
        elif above is not None:
            summary = f"Its parent, {above[0].options.id!r}, was aborted for {above[1].reason}."
            stop = _stop(run, "parent_aborted", summary, spender, census)
            stop.told = above[1].told
            assert above[1].account is not None
            above[1].account.child = run.number
            planned.append(above := (run, stop))
        elif run in passed:
            summary = f"It spent past its budget: {passed[run]}."
            planned.append(above := (run, _stop(run, "budget_exhausted", summary, spender, census)))
    # Snapshots take time, so all come first: no block may end with half its family marked.
    rival = None
    for run, stop in planned:
        if rival is not None and stop.reason == "parent_aborted":
            stop.told = rival.told
        standing = run.request_abort(stop)
        if standing is None:
            break  # Its block ended first.
        rival = standing if standing is not stop else None
    for run, _ in planned:
        run.call_keeper()


def _stop(run: Run, reason: str, summary: str, spender: Worker, census: Census) -> Stop:
    step, place = _step_and_place(spender)
    account = Account(summary)
    with suppress(Exception):  # The keeper reports that there is no snapshot.
        account.snapshot = snapshot_body(capture(run, spender.scope, census, spender))
    stop = Stop(reason, step, place, derived_id(run.id, reason), run.holder.abort_grace)
    stop.account = account
    if run.holder.closed:
        stop.note_released()  # There is no keeper to release anything.
    return stop
