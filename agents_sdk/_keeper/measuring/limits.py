"""Reads a run's limits off its open scopes."""

import math
from dataclasses import dataclass

from agents_sdk._model.run import Run, Scope
from agents_sdk._snapshot.masking import shown_name


@dataclass(slots=True)
class Limit:
    deadline: float
    kind: str
    scope: Scope
    since: float
    seconds: float

    @property
    def key(self) -> str:
        """Equal for as long as the same step stays stalled in the same way."""
        return f"{self.kind}:{id(self.scope)}:{round(self.since * 1e6)}"


def leaves_of(run: Run, scopes: list[Scope]) -> list[Scope]:
    """The scopes with nothing open inside them. A child session's root counts as one."""
    if len(scopes) <= 1:
        return scopes or [run.root]
    enclosing = {scope.open_ancestor() for scope in scopes}
    return [scope for scope in scopes if scope not in enclosing]


def limits_of(run: Run, scopes: list[Scope]) -> list[Limit]:
    """Before any credit for pauses. Only leaves can idle, and a child answers for itself."""
    timed, leaves, found = [run.root, *scopes], leaves_of(run, scopes), []
    for attempt in run.abort.stopping:
        timed = [each for each in timed if not attempt.has_inside(each)]
        leaves = [each for each in leaves if not attempt.has_inside(each)]
    for scope in timed:
        if (seconds := scope.timeout) != math.inf and scope.run is run:
            found.append(Limit(scope.began + seconds, scope.kind, scope, scope.began, seconds))
    for scope in leaves:
        if (seconds := scope.idle) != math.inf and scope.run is run:
            since = max(scope.last, run.outside.last)
            found.append(Limit(since + seconds, "idle", scope, since, seconds))
    if (repeated := run.limits.repeated) is not None:
        found.append(Limit(repeated.at, "repeats", run.root, repeated.at, 0.0))
    return found


def is_under(scope: Scope, above: Scope) -> bool:
    while scope is not above and scope is not above.run.root:
        scope = scope.parent
    return scope is above


def progress_in(scope: Scope, scopes: list[Scope]) -> float:
    """The latest progress in `scope` or anywhere under it."""
    run = scope.run
    latest = max(scope.last, run.outside.last)
    for each in scopes:
        if each is not scope and is_under(each, scope):
            latest = max(latest, each.last if each.run is run else each.run.progress_at())
    return latest


def stalled_scope(scope: Scope, scopes: list[Scope]) -> Scope:
    """The leaf under `scope`, in a child session if need be, that has been quiet the longest."""
    leaf, since = scope, math.inf
    for each in leaves_of(scope.run, scopes):
        if each.last < since and is_under(each, scope):
            leaf, since = each, each.last
    return leaf if leaf.run is scope.run else stalled_scope(leaf, list(leaf.run.scopes))


def step_name(scope: Scope) -> str | None:
    """What to call the work in `scope`, as it may be shown outside the process."""
    name = scope.run.diagnostics.doing if scope.kind == "session" else scope.name
    if name is None and (client := scope.run.limits.client) is not None:
        name = client.awaited_for
    return None if name is None else shown_name(name)


def status_and_step(run: Run, scopes: list[Scope]) -> tuple[str, str | None]:
    leaves = leaves_of(run, scopes) or [run.root]
    step = step_name(leaves[-1] if leaves[-1].run is run else leaves[-1].open_ancestor())
    if run.stop is not None:
        return "TERMINATED" if run.closed else "BLOCKED", run.stop.step
    if leaves[0].kind == "wait" and all(leaf.kind == "wait" for leaf in leaves):
        return "WAITING", step
    return "BUSY" if scopes or run.history or step is not None else "IDLE", step


def floor_ms(seconds: float) -> int:
    return math.floor(seconds * 1000)


def ceil_ms(seconds: float) -> int:
    """Deadlines round up and clocks round down, so that rounding never makes a verdict early."""
    return math.ceil(seconds * 1000)
