"""A run's lease, and its record as Redis holds it.

Records are put together as text. For a burst of stalls, a dict for `encode` takes thrice as long.
"""

import functools
from dataclasses import dataclass, field
from itertools import islice

from agents_sdk._keeper.measuring import limits
from agents_sdk._keeper.measuring.limits import Limit, ceil_ms, floor_ms
from agents_sdk._keeper.measuring.loops import LoopWatch
from agents_sdk._model.run import Run, Scope
from agents_sdk._snapshot.masking import MASK, is_secret_key, shown_name
from agents_sdk._snapshot.place import place_fields
from agents_sdk._snapshot.secrets.environment import known_secrets
from agents_sdk.wire import Json, encode

OVERDUE_LIMITS_MAX = 8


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
    progress_at: float = 0.0
    """The run's, at the last review."""
    stall: int = 0
    """Counts the run's stalls. An incident's id derives from it."""
    overdue: dict[str, Limit] = field(default_factory=dict)
    reprieved: frozenset[str] = frozenset()
    """Limits that were overdue until a pause came to light. With no progress, the stall goes on."""
    stuck_at: str | None = None
    model: str | None = None
    peer: str | None = None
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


def record_of(lease: Lease, scopes: list[Scope], status: str, step: str | None, now: float) -> str:
    """What is false or absent is left out, since Redis holds every byte for each run."""
    run, status = lease.run, "BLOCKED" if lease.overdue else status
    text = "{"
    for name, value in identity(run).items():
        text += f'"{name}":{encode(value)},'
    text += f'"openedAt":{floor_ms(run.root.began)}'
    if status != "BUSY" or not step:
        text += f',"status":"{status}"'
    if step:
        text += f',"step":{encode(step)}'
    if run.parent is not None:
        text += f',"parent":{encode(run.parent.id)}'
    if run.is_observed:
        text += ',"observe":true'
    if run.limits.has_handed_over:
        text += ',"handedOver":true'
    if lease.stall:
        text += f',"stall":{lease.stall}'
    return f"{text}{_stall_of(lease, scopes, now) if lease.overdue else ''}}}"


def _stall_of(lease: Lease, scopes: list[Scope], now: float) -> str:
    run, place = lease.run, lease.stuck_at
    first = islice(lease.overdue.items(), OVERDUE_LIMITS_MAX)
    overdue = [_limit(key, limit, scopes) for key, limit in first]
    text = (
        f',"limits":[{",".join(overdue)}],"dueAt":{ceil_ms(run.deadline)},"seenAt":{floor_ms(now)}'
    )
    text += _where(place, lease.model, lease.peer, (getattr(place, "file", None), known_secrets()))
    # While a task holds the GIL, the keeper may get too few turns to see that its loop is blocked.
    loop = lease.loop
    is_blocker = loop is not None and (run.limits.froze_process or loop.is_blocked_by(run))
    # A blocked loop explains a limit that ran out, but not calls that repeat.
    if run.role == "loop blocker" or (
        is_blocker and any(each.kind != "repeats" for each in lease.overdue.values())
    ):
        text += ',"blocksLoop":true'
    return text


@functools.lru_cache(maxsize=256)
def _where(place: str | None, model: str | None, peer: str | None, _rest_of_key: object) -> str:
    """The stalls of a burst mostly have these in common."""
    remote = {"model": model and shown_name(model), "peer": peer and shown_name(peer)}
    fields = place_fields(place) | remote
    return "".join(f',"{name}":{encode(value)}' for name, value in fields.items() if value)


def _limit(key: str, limit: Limit, scopes: list[Scope]) -> str:
    run, named = limit.scope.run, limit.scope
    if limit.kind in ("session", "repeats"):
        named = limits.stalled_scope(named, scopes)
    text = (
        f'{{"kind":"{limit.kind}","key":"{key}","step":{encode(limits.step_name(named))}'
        f',"limitMs":{round(limit.seconds * 1000)}'
        f',"progressAt":{floor_ms(limits.progress_in(limit.scope, scopes))}'
    )
    if limit.kind == "repeats" and (repeated := run.limits.repeated) is not None:
        calls = [shown_name(tool) for tool in repeated.tools]
        text += f',"turns":{repeated.turns},"calls":{encode(calls)}'
    # A stream on a WebSocket has no step of its own.
    output = named.repeated_output or run.root.repeated_output
    if output is not None and output.at >= named.last:
        text += f',"repeatedOutput":{{"period":{output.period},"characters":{output.characters}}}'
    return text + "}"
