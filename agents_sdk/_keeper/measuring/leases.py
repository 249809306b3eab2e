"""Turns a run into its lease: a deadline, and the record that the daemon needs to judge it."""

import math
from dataclasses import dataclass, field

from agents_sdk._inspect.census import Census, stuck_at
from agents_sdk._inspect.peers import model_of, peer_of
from agents_sdk._inspect.worker import Worker
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.excuses import excused_until
from agents_sdk._keeper.measuring.limits import Limit, ceil_ms, floor_ms
from agents_sdk._keeper.measuring.loops import LoopWatch
from agents_sdk._keeper.measuring.pauses import Freezes, credited_deadline, merged
from agents_sdk._model.run import Run, Scope
from agents_sdk._runtime.frames import users_place
from agents_sdk._snapshot.masking import MASK, is_secret_key, shown_name
from agents_sdk._snapshot.place import place_fields
from agents_sdk.wire import Json, encode

OVERDUE_LIMITS_MAX = 8
_KIND_ORDER = ("session", "step", "wait", "exit", "idle", "repeats")
# While a loop is paused a deadline keeps receding, so it is renewed in strides.
_PAUSED_STRIDE_SECONDS = 0.1


@dataclass(eq=False, slots=True)
class Lease:
    """What the keeper knows about one run: its deadline in Redis, and how it has stalled."""

    run: Run
    loop: LoopWatch | None
    deadline_ms: int | None = None
    record: str = ""
    outline: object = None
    review_ms: int | None = None
    is_near: bool = False
    stall: int = 0
    """Counts the run's stalls. An incident's id derives from it."""
    overdue: dict[str, Limit] = field(default_factory=dict)
    reprieved: frozenset[str] = frozenset()
    """Limits that were overdue until a pause came to light. With no progress, the stall goes on."""
    stuck_at: str | None = None
    remote: Json | None = None
    """The model and the host that it waits for at `stuck_at`."""
    waits: str | None = None
    cycle_key: str | None = None


def identity(run: Run) -> Json:
    """The part of a record that every event about the run repeats."""
    options = run.options
    facts: Json = {"id": options.id or None}
    if options.labels:
        facts["labels"] = {
            key: MASK if is_secret_key(key) else shown_name(value)
            for key, value in options.labels.items()
        }
    if run.diagnostics.phase is not None:
        facts["phase"] = run.diagnostics.phase
    if run.diagnostics.unmet:
        facts["unmet"] = [shown_name(check) for check in run.diagnostics.unmet]
    if run.diagnostics.trace_id is not None:
        facts["traceId"] = run.diagnostics.trace_id
    return facts


class Leases:
    def __init__(self, outbox: Outbox, freezes: Freezes, census: Census) -> None:
        self._outbox = outbox
        self._freezes = freezes
        self._census = census

    def credited(self, lease: Lease, scope: Scope, since: float, seconds: float) -> float:
        if lease.run.limits.froze_process:
            return since + seconds
        pauses = [span for span in self._freezes.spans if span[1] > since]
        if lease.loop is not None:
            pauses.extend(lease.loop.spans_for(scope, since))
        return credited_deadline(since, seconds, merged(pauses)) if pauses else since + seconds

    def review(self, lease: Lease, now: float) -> float:
        """Files the run as it stands, having read `now` first. Returns when its lease runs out."""
        run = lease.run
        run.begin_review()
        progress_at, scopes = run.progress_at(), list(run.scopes)
        deadline, overdue = (math.inf, []) if run.stop else self._measure(lease, scopes, now)
        if overdue and not run.needs_slow_path:
            # A touch since we measured would not have told us. Ask to be told, and check again.
            run.await_progress()
            if run.progress_at() != progress_at:
                scopes = list(run.scopes)
                deadline, overdue = self._measure(lease, scopes, now)
        run.note_deadline(deadline)
        self._note_stall(lease, overdue, scopes)
        self._file(lease, scopes, None if deadline == math.inf else ceil_ms(deadline), now)
        return math.inf if overdue else deadline

    def suspend(self, lease: Lease) -> None:
        """Takes away a deadline that the keeper cannot vouch for, until the next review."""
        if lease.deadline_ms is not None and not lease.overdue:
            lease.deadline_ms = None
            self._outbox.renew(lease.run.number, None)

    def _measure(self, lease: Lease, scopes: list[Scope], now: float) -> tuple[float, list[Limit]]:
        nearest, overdue, now_ms = math.inf, [], floor_ms(now)
        for limit in limits.limits_of(lease.run, scopes):
            deadline = limit.deadline
            if limit.kind == "repeats":
                deadline = min(deadline, now_ms / 1000 - 0.001)
            elif deadline <= now and limit.kind != "session":
                deadline = self.credited(lease, limit.scope, limit.since, limit.seconds)
                if deadline <= now and limit.kind == "idle":
                    deadline = max(deadline, excused_until(limit, self._census, now))
                if deadline > now and lease.loop is not None and lease.loop.is_paused:
                    deadline = max(deadline, now + _PAUSED_STRIDE_SECONDS)
            if ceil_ms(deadline) <= now_ms:
                overdue.append(limit)
            nearest = min(nearest, deadline)
        overdue.sort(key=lambda limit: (_KIND_ORDER.index(limit.kind), limit.deadline))
        return nearest, overdue

    def _note_stall(self, lease: Lease, overdue: list[Limit], scopes: list[Scope]) -> None:
        if not (overdue or lease.overdue or lease.reprieved):
            return
        before = lease.reprieved.union(lease.overdue)
        lease.overdue = {limit.key: limit for limit in overdue}
        if before:
            lease.reprieved = before.difference(lease.overdue)
        if lease.reprieved:
            standing = () if lease.run.stop else limits.limits_of(lease.run, scopes)
            lease.reprieved &= {each.key for each in standing}
        if not lease.reprieved and before.isdisjoint(lease.overdue):
            lease.stall += bool(before)
            self._outbox.is_urgent = True
            lease.stuck_at = None
        if overdue and lease.stuck_at is None:
            lease.stuck_at = self._place_of(lease, overdue[0], scopes)

    def _place_of(self, lease: Lease, limit: Limit, scopes: list[Scope]) -> str | None:
        """It also notes `lease.remote`, which takes the same look at the run's workers."""
        run, lease.remote = lease.run, None
        if limit.kind == "repeats" and run.limits.repeated is not None:
            return run.limits.repeated.place
        scope, blocker = limits.stalled_scope(limit.scope, scopes), self._blocker(lease)
        if blocker and (place := users_place(blocker.frames, run.block.package)):
            workers = [blocker]
        else:
            workers = self._census.workers_of(scope.run)
            place = stuck_at(scope.run, scope, workers)
        remote = {"model": model_of(scope), "peer": peer_of(scope, workers)}
        lease.remote = {name: shown_name(value) for name, value in remote.items() if value}
        return place

    def _blocker(self, lease: Lease) -> Worker | None:
        """The task that blocks the loop need not be one that the session waits for."""
        if lease.loop is None or not lease.loop.is_blocked_by(lease.run):
            return None
        return self._census.thread(lease.loop.thread)

    def _file(self, lease: Lease, scopes: list[Scope], deadline_ms: int | None, now: float) -> None:
        run = lease.run
        status, step = limits.status_and_step(run, scopes)
        outline = (
            status,
            step,
            lease.stall,
            *lease.overdue,
            run.diagnostics.phase,
            run.diagnostics.unmet,
            run.is_observed,
        )
        is_nearer = deadline_ms is not None and (
            lease.deadline_ms is None or deadline_ms < lease.deadline_ms
        )
        if outline != lease.outline:
            self._outbox.is_urgent |= bool(lease.overdue or run.stop or not lease.record)
            record = self._record(lease, scopes, status, step, now)
            lease.outline, lease.record = outline, encode(record)
            self._outbox.file(run.number, deadline_ms, lease.record, bool(lease.overdue))
        elif deadline_ms != lease.deadline_ms and not lease.overdue:
            self._outbox.renew(run.number, deadline_ms)
        self._outbox.is_urgent |= is_nearer
        lease.deadline_ms = deadline_ms

    def _record(
        self, lease: Lease, scopes: list[Scope], status: str, step: str | None, now: float
    ) -> Json:
        run = lease.run
        record = identity(run)
        record["openedAt"] = floor_ms(run.root.began)
        optional: Json = {
            # Most runs are busy in a step, and Redis holds every byte for each.
            "status": None if status == "BUSY" and step else status,
            "step": step,
            "parent": run.parent and run.parent.id,
            "observe": run.is_observed,
            "handedOver": run.limits.has_handed_over,
            "stall": lease.stall,
        }
        if lease.overdue:
            overdue = list(lease.overdue.values())[:OVERDUE_LIMITS_MAX]
            optional["status"] = "BLOCKED"
            optional["limits"] = [_limit_facts(limit, scopes) for limit in overdue]
            optional["dueAt"], optional["seenAt"] = ceil_ms(run.deadline), floor_ms(now)
            optional |= place_fields(lease.stuck_at) | (lease.remote or {})
            # A blocked loop explains a limit that ran out, but not calls that repeat.
            optional["blocksLoop"] = run.role == "loop blocker" or (
                overdue[0].kind != "repeats" and lease.loop and lease.loop.is_blocked_by(run)
            )
        record.update((name, value) for name, value in optional.items() if value)
        return record


def _limit_facts(limit: Limit, scopes: list[Scope]) -> Json:
    run = limit.scope.run
    named = (
        limits.stalled_scope(limit.scope, scopes)
        if limit.kind in ("session", "repeats")
        else limit.scope
    )
    facts: Json = {
        "kind": limit.kind,
        "key": limit.key,
        "step": limits.step_name(named),
        "limitMs": round(limit.seconds * 1000),
        "progressAt": floor_ms(limits.progress_in(limit.scope, scopes)),
    }
    if limit.kind == "repeats" and run.limits.repeated is not None:
        facts["turns"] = run.limits.repeated.turns
        facts["calls"] = [shown_name(tool) for tool in run.limits.repeated.tools]
    # A stream on a WebSocket has no step of its own.
    output = named.repeated_output or run.root.repeated_output
    if output is not None and output.at >= named.last:
        facts["repeatedOutput"] = {"period": output.period, "characters": output.characters}
    return facts
