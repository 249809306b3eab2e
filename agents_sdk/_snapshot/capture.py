"""Reads all that a snapshot says of a run. It reads code positions, and never a frame's variables.

An abort waits for this, so it only copies. `build.py` makes the document afterwards.
"""

import time
from dataclasses import dataclass
from typing import Any

from agents_sdk._inspect.census import Census, stuck_at, stuck_worker
from agents_sdk._inspect.worker import Worker
from agents_sdk._model.run import Run, Scope
from agents_sdk._snapshot.children import children_part
from agents_sdk._snapshot.dead_tasks import dead_tasks_of
from agents_sdk._snapshot.extras import budget_part, guards_part, output_part
from agents_sdk._snapshot.secrets.environment import known_secrets
from agents_sdk._snapshot.stacks import Stack, stack_of
from agents_sdk.wire import Json

ITEMS_MAX = 1_000


# Plain tuples of plain values, which the garbage collector soon stops following.
OpenStep = tuple[str | None, str, int, float, float, float, float, str | None, bool]
"""Name, kind, depth, start, last progress, idle limit, timeout, `on`, and whether it stalled."""
Steps = tuple[float, float, tuple[OpenStep, ...], tuple[Any, ...]]
"""The time, the run's start, its open steps, and its `history`."""


@dataclass(slots=True)
class Capture:
    """It keeps nothing of the session's alive."""

    wall_time: float
    place: str | None
    steps: Steps
    workers: list[tuple[str, str, str | None, Stack]]
    """The part that lists each, its name, its step and its stack. The first is the stuck one."""
    parts: Json
    """Those that are ready as they are, if they are not empty."""
    cuts: dict[str, int]


def capture(run: Run, scope: Scope, census: Census, known: Worker | None = None) -> Capture:
    """`scope` is the part that stalled. `known` is the stuck worker, if the caller knows it."""
    now, family, scopes = run.clock(), [run], list[Scope]()
    for member in family:
        for each in list(member.scopes):
            scopes.append(each)
            if each.run is not member and len(family) < ITEMS_MAX:
                family.append(each.run)
    known_secrets()  # The abort's clean-up may take one out of the environment.
    workers, suspects = _workers(family, scope, census, known)
    place = stuck_at(scope.run, scope, suspects)

    cuts: dict[str, int] = {}
    if left_out := max(len(scopes) - ITEMS_MAX, 0) + run.diagnostics.steps_untracked:
        cuts["openSteps"] = left_out
    stacks: list[tuple[str, str, str | None, Stack]] = []
    for worker in workers:
        part = "threads" if isinstance(worker.strand, int) else "tasks"
        if len(stacks) < ITEMS_MAX:
            stack = stack_of(worker.frames, run.block.package)
            stacks.append((part, worker.name, worker.scope.name, stack))
        else:
            cuts[part] = cuts.get(part, 0) + 1

    parts: Json = {}
    if dead := dead_tasks_of(run, census):
        parts["deadTasks"] = dead
    if children := children_part(run, census, cuts):
        parts["children"] = children
    if run.diagnostics.notes:
        parts["notes"] = dict(run.diagnostics.notes)
    parts |= budget_part(run)
    parts |= output_part(run)
    parts |= guards_part(family, cuts)
    return Capture(time.time(), place, steps_of(run, scopes, scope, now), stacks, parts, cuts)


def _workers(
    family: list[Run], scope: Scope, census: Census, known: Worker | None
) -> tuple[list[Worker], list[Worker]]:
    """All of them with the stuck one first, and those that it was chosen from."""
    workers = suspects = census.workers_of(family[0])
    if len(family) > 1:
        by_run = {member: census.workers_of(member) for member in family[1:]}
        by_strand = {e.strand: e for found in (workers, *by_run.values()) for e in found}
        workers = list(by_strand.values())
        suspects = suspects if scope.run is family[0] else by_run.get(scope.run, workers)
    if known is not None:
        return [known, *(each for each in workers if each.strand != known.strand)], [known]
    if len(workers) > 1 and (stuck := stuck_worker(scope.run, scope, suspects)) is not None:
        workers = sorted(workers, key=lambda each: each.strand != stuck.strand)
    return workers, suspects


def steps_of(run: Run, scopes: list[Scope], stalled: Scope, now: float) -> Steps:
    found: list[OpenStep] = []
    for scope in scopes[:ITEMS_MAX]:
        depth, above = 0, scope.parent
        while above.parent is not above:
            depth, above = depth + 1, above.parent
        name = scope.run.options.id if scope.kind == "session" else scope.name
        times = scope.began, scope.last, scope.idle, scope.timeout
        found.append((name, scope.kind, depth, *times, scope.on, scope is stalled))
    return now, run.root.began, tuple(found), tuple(run.history)
