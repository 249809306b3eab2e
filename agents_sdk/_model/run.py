"""The core of the model: a holder has runs, and a run has scopes. Plain state, with no I/O.

The agent's threads write this state and the keeper reads it, without a lock: each write is one
atomic store, and where the order of two matters a comment says why.
"""

from __future__ import annotations

import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Literal

from agents_sdk._model.abort import AbortState, Stop
from agents_sdk._model.block import Block
from agents_sdk._model.budget import Budget
from agents_sdk._model.diagnostics import Diagnostics
from agents_sdk._model.limits import Limits, LockFacts
from agents_sdk._model.owned import OwnedWork
from agents_sdk._model.periodic import RepeatedOutput
from agents_sdk._model.spending import Spending
from agents_sdk._model.strands import Strand
from agents_sdk._runtime.frames import is_at_yield
from agents_sdk.wire import Json, run_id
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys

HISTORY_MAX = 64
OPEN_STEPS_MAX = 10_000

Role = Literal["session", "program", "timed call", "attempt", "loop blocker"]
"""A program is a whole process under `run --instrument`, a timed call is one that a guard times, an
attempt is a try at a step under `recover`, and a loop blocker stands for code outside any session
that blocks an event loop."""
FinishedStep = tuple[str | None, float, float, bool]
"""Its name, when it began and ended, and whether it failed."""
_new = object.__new__


class Holder:
    """One process's sessions, and the queues through which they ask the keeper for a review."""

    abort_grace = 5.0
    may_interrupt = True
    is_told_to_stop = False
    job_hosts: Collection[str] = ()
    """The names that `watch_jobs` was given."""
    home: tuple[RedisAddress, Keys, Json]
    """Its Redis, its namespace and its `hello`, for what talks to Redis beside the keeper."""

    def __init__(self, clock: Callable[[], float], wake: Callable[[], None]) -> None:
        self.id = os.urandom(8).hex()
        self.clock = clock
        self.wake = wake
        self.is_observed: Callable[[], bool] = lambda: False
        """Whether the daemon's policy is to abort nothing."""
        self.tell_end: Callable[[Run], None] = lambda run: None
        """Lets Redis know of a run that has just closed. It never waits."""
        self.closed = False
        self.numbers = itertools.count(1)
        self.runs: dict[int, Run] = {}
        self.unmet: dict[int, Run] = {}
        """New runs. Whoever takes one out retires it: the keeper, or its own exit before that."""
        self.ended: deque[str] = deque()
        """The session ids of the runs that retired themselves."""
        self.urgent: deque[Run] = deque()
        self.changed: deque[Run] = deque()
        self.instrumented: dict[str, Any] = {}
        """The terms of each integration that is on for its sessions."""
        self.pools: dict[int, Any] = {}
        """Each `work.Pool`, by the `id` of its executor."""
        self.spending = threading.RLock()
        """Held by a spender while it adds. The keeper reads what was spent without it."""

    def meet_new_runs(self) -> None:
        """From the keeper."""
        for number in list(self.unmet):
            if (run := self.unmet.pop(number, None)) is not None:
                self.urgent.append(run)

    def take_urgent(self) -> Run:
        """From the keeper."""
        run = self.urgent.popleft()
        run.is_urgent = False
        return run

    def disown(self) -> None:
        """Turns every run inert, as those inherited through `fork()` must be."""
        self.closed = True
        for run in list(self.runs.values()):
            run.needs_slow_path, run.stop, run.closed = False, None, True


class Scope:
    """A session's body, or a step or wait in it.

    What `touch` and `step` read is in slots, which is twice as fast as a default on the class.
    """

    __slots__ = (
        "began", "closed", "frame", "idle", "in_generator", "in_wait", "last", "name", "outer",
        "parent", "run", "timeout", "warned",
    )  # fmt: skip

    kind: Literal["session", "step", "wait", "exit"] = "step"
    run: Run
    name: str | None
    parent: Scope
    """The scope that this one is part of. A child session's is in its parent's run."""
    outer: Scope
    """What `current` was before. It differs from `parent` between interleaved generators."""
    began: float
    last: float
    """When it last made progress."""
    idle: float
    timeout: float
    closed: bool
    warned: bool
    in_wait: bool
    frame: FrameType | None
    """The frame whose `with` statement this is."""
    in_generator: FrameType | None
    strand: Strand | None = None
    """Who opened it. Plain steps leave this out, for speed."""
    guest = False
    """Opened by a thread that the session's context had not reached."""
    is_call = False
    """A framework's model call, tool or node. Whatever runs it works for the session."""
    model: str | None = None
    """Set for a model call."""
    on: str | None = None
    lock: LockFacts | None = None
    repeated_output: RepeatedOutput | None = None
    """On a call or a root: the latest delta that was no progress, since its model was looping."""
    attempt: Run | None = None
    """Set while it can be stopped alone."""
    between_attempts_since = -math.inf
    """When it was last seen on its way into an attempt, or out of one."""

    def __init__(self, run: Run, idle: float = math.inf, timeout: float = math.inf) -> None:
        self.run, self.idle, self.timeout = run, idle, timeout
        self.parent = self.outer = self
        self.name = self.frame = self.in_generator = None
        self.began = self.last = 0.0
        self.closed, self.warned, self.in_wait = True, False, False

    @property
    def measure(self) -> str | None:
        """For `suggest`: which of `instrument`'s limits applies to it just now."""
        return None

    @property
    def provider(self) -> str | None:
        """For a model call: its provider's URL or name."""
        return None

    @property
    def has_default_limit(self) -> bool:
        """Whether its idle limit is only what its client's own timeout calls for."""
        return False

    def abandon(self) -> None:
        """Closes a scope whose own exit was skipped."""
        self.open_ancestor().last = self.run.clock()
        self.closed, self.frame = True, None
        self.run.scopes.pop(self, None)
        self.run.mark_urgent()

    def open_ancestor(self) -> Scope:
        """Usually `parent`, but a step in a generator may close before those opened under it."""
        scope = self.parent
        while scope.closed and scope.kind != "session":
            scope = scope.parent
        return scope


class Root(Scope):
    """A session's body."""

    kind = "session"
    strand: Strand | None = None


@dataclass(slots=True)
class Options:
    """Never changed, though not frozen: that would make it five times as slow to make."""

    id: str
    idle: float = math.inf
    timeout: float = math.inf
    warn_after: float = math.inf
    max_task_age: float = math.inf
    max_repeats: float = math.inf
    observe: bool = False
    labels: Mapping[str, str] | None = None
    budget: Budget | None = None
    recover: int = 0


class Run:
    """One entry into a session's block: a core that `touch` and `step` use, and its parts."""

    __slots__ = (
        "__weakref__",
        "abort",
        "block",
        "clock",
        "closed",
        "deadline",
        "depth",
        "diagnostics",
        "has_generator",
        "has_plain_steps",
        "history",
        "holder",
        "is_changed",
        "is_urgent",
        "limits",
        "needs_slow_path",
        "number",
        "options",
        "outside",
        "owned",
        "parent",
        "plain_code",
        "role",
        "root",
        "scopes",
        "session",
        "shielded",
        "spending",
        "stop",
        "warns_before",
    )  # fmt: skip

    def __init__(
        self, holder: Holder, options: Options, role: Role = "session", session: Any = None
    ) -> None:
        self.holder, self.clock, self.options, self.role = holder, holder.clock, options, role
        self.session = session
        """The `Session` that users hold."""
        self.number = next(holder.numbers)
        self.parent: Run | None = None
        self.depth = 0
        self.shielded: Sequence[Run] = ()
        """Unrelated runs further out on the same task or thread, whose aborts wait for this one."""
        self.closed = True
        self.stop: Stop | None = None

        self.root = Root(self, options.idle, options.timeout)
        self.outside = outside = _new(Scope)
        """Takes the touches from plain threads and jobs. It has only these two fields."""
        outside.run, outside.last = self, 0.0
        self.scopes: dict[Scope, None] = {}
        """Open steps, and the roots of open child sessions, in order. Each lists itself."""
        # The fields of each `FinishedStep`, laid flat: tuples that pile up would set off the
        # garbage collector, which stops the host's loop for milliseconds.
        self.history: deque[Any] = deque((), 4 * HISTORY_MAX)  # noqa: RUF037 - a keyword is slower
        self.has_generator = False
        """Whether any of its blocks, or a child's, has been in a generator."""
        self.has_plain_steps = not options.recover
        """It has neither a generator nor `recover`, so a step can be made the quickest way."""
        self.plain_code: CodeType | None = None
        """The function of its latest step that was neither a generator nor a wrapper of `with`."""

        self.needs_slow_path = False
        """Set when the next progress must wake the keeper or raise an abort."""
        self.deadline = math.inf
        """The lease as the keeper last saw it. A nearer limit must ask for a review."""
        self.warns_before = -math.inf
        """A step opened before this would be due a warning sooner than the keeper looks again."""
        self.is_changed, self.is_urgent = True, False

        self.block = Block()
        self.limits = Limits()
        self.owned = OwnedWork()
        self.abort = AbortState()
        self.spending = Spending()
        self.diagnostics = Diagnostics()

    def open(self, strand: Strand | None, at: float | None = None) -> None:
        """From whoever made it. The keeper meets it only after `register`."""
        root = self.root
        root.strand = strand
        root.began = root.last = self.clock() if at is None else at
        root.closed = self.closed = False

    def nest(self, above: Scope | None, shielded: Sequence[Run]) -> None:
        """From the block's thread, as it enters. `above` is the parent's scope."""
        if above is not None:
            self.parent, self.depth, self.root.parent = above.run, above.run.depth + 1, above
            above.last = self.root.began
            above.run.scopes[self.root] = None
            above.run.mark_changed()
            for run in above.run.lineage() if self.options.recover else ():
                run.has_plain_steps = False
        self.shielded = shielded
        for each in shielded:
            each.abort.raise_shield(self)

    def leave_parent(self) -> None:
        assert self.parent is not None
        self.parent.scopes.pop(self.root, None)
        self.parent.mark_urgent()

    def register(self) -> None:
        holder = self.holder
        if not holder.closed:
            holder.runs[self.number] = self
            if not self.is_urgent:
                self.is_urgent = True
                holder.unmet[self.number] = self

    def retire_if_unmet(self) -> bool:
        """From the block's thread, once it has closed. Returns whether the keeper is spared it.

        Short runs that waited for the keeper's turn would outlive the garbage collector's first
        passes, and its later ones would cost more than all the rest of a session.
        """
        holder = self.holder
        if self.has_news or holder.is_told_to_stop or holder.unmet.pop(self.number, None) is None:
            return False
        holder.ended.append(self.options.id)
        holder.runs.pop(self.number, None)
        self.let_go(has_exited=True)
        return True

    def close(self) -> Stop | None:
        """From the block's thread, or the keeper if that has left. Returns an earlier abort."""
        stop = None if self.closed else self.abort.decide_fate(None)
        if stop is not None:
            # Whoever marked it may not have got this far, and the keeper must not miss it.
            self.stop = stop
        self.root.closed = self.closed = True
        return stop

    def close_unsettled(self) -> None:
        """Its work can still be aborted after this."""
        self.root.closed = self.closed = True

    def request_abort(self, stop: Stop) -> Stop | None:
        """From any thread. Returns the abort that stands, or None if the run ended first."""
        if (standing := self.abort.decide_fate(stop)) is not None:
            # In this order, so that an abort cannot slip past `take_progress`.
            self.stop = standing
            self.needs_slow_path = True
        return standing

    def await_progress(self) -> None:
        """From any thread."""
        self.needs_slow_path = True

    def take_progress(self) -> None:
        """From the thread that made the progress which was awaited."""
        self.needs_slow_path = False
        if callback := self.limits.on_progress:
            callback()
        self.mark_urgent()
        if self.stop is not None or self.abort.stopping:
            self.needs_slow_path = True

    def begin_recovery(self, attempt: Run) -> int:
        """From the keeper. Returns the recovery's number."""
        number = self.abort.begin_recovery(attempt)
        self.needs_slow_path = True
        return number

    def note_generator(self) -> None:
        for run in self.lineage():
            run.has_generator, run.has_plain_steps = True, False

    def begin_review(self) -> None:
        """From the keeper. Until `note_deadline`, each change of limits asks for another review."""
        self.deadline, self.is_changed = math.inf, False

    def note_deadline(self, deadline: float) -> None:
        self.deadline = deadline

    def note_next_warning(self, warns_before: float) -> None:
        """From the keeper."""
        self.warns_before = warns_before

    @property
    def id(self) -> str:
        return run_id(self.holder.id, self.number)

    @property
    def has_news(self) -> bool:
        """Whether the keeper must look at it, even if it closed before they ever met."""
        return bool(self.stop or self.limits.repeat_warning or self.diagnostics.warnings_due)

    @property
    def is_in_block(self) -> bool:
        return not (self.closed or self.block.has_left)

    @property
    def is_observed(self) -> bool:
        return self.options.observe or self.limits.has_handed_over

    def lineage(self) -> Iterator[Run]:
        run: Run | None = self
        while run is not None:
            yield run
            run = run.parent

    def within(self, other: Run) -> bool:
        return self is other or other in self.lineage()

    def has_inside(self, scope: Scope) -> bool:
        """Whether code in this scope works for the run."""
        return scope.run.within(self)

    def has_as_own(self, scope: Scope) -> bool:
        """As `has_inside`, but a child session answers for its own code."""
        return scope.run is self

    def progress_at(self) -> float:
        """The latest progress anywhere in the run, its child sessions included."""
        latest = self.outside.last
        # The root last: a step that closes meanwhile leaves its progress there.
        for scope in (*self.scopes, self.root):
            at = scope.last if scope.run is self else scope.run.progress_at()
            latest = at if at > latest else latest
        return latest

    def finished_steps(self) -> list[FinishedStep]:
        fields = iter(list(self.history))
        return list(zip(fields, fields, fields, fields, strict=True))

    def steps(self) -> list[Scope]:
        """Those that are open, with its waits."""
        return [scope for scope in list(self.scopes) if scope.run is self]

    def children(self) -> list[Run]:
        return [scope.run for scope in list(self.scopes) if scope.run is not self]

    def scope_in(self, scope: Scope) -> Scope | None:
        """The innermost open scope, from `scope` outwards, that belongs to this run's work."""
        while scope is not NOWHERE:
            if not scope.closed and scope.run.within(self):
                run = scope.run
                if run is self or not run.suspended:
                    return scope
            # Unlinking closed scopes keeps interleaved generators from growing the chain for ever.
            while scope.outer.closed and scope.outer is not NOWHERE:
                scope.outer = scope.outer.outer
            scope = scope.outer
        return None

    @property
    def suspended(self) -> bool:
        """Whether the block is parked at a `yield`, so that its task runs the consumer's code."""
        frame = self.block.generator
        return frame is not None and is_at_yield(frame)

    def let_go(self, has_exited: bool = False) -> None:
        """As it is retired. A thread that it started may keep the run, but none of its objects."""
        if has_exited and not (self.parent or self.scopes or self.owned.tasks or self.owned.work):
            # With no cycle left it is freed at once. A context that keeps its root is in no run.
            self.root.run, self.outside.run, self.root.parent = INERT, INERT, NOWHERE
        self.root.frame = self.session = None
        # The exit of an aborted block may still be under way.
        is_aborted = self.stop is not None
        self.block.let_go(is_aborted)
        self.limits.let_go()
        self.owned.let_go()
        self.diagnostics.let_go()
        if not is_aborted:
            self.root.strand = None
            self.abort.let_go()

    def mark_urgent(self) -> None:
        if not self.is_urgent and not self.holder.closed:
            self.is_urgent = True
            self.holder.urgent.append(self)

    def call_keeper(self) -> None:
        """Asks for a review now, and not at the keeper's next turn."""
        if not self.holder.closed:
            self.mark_urgent()
            self.holder.wake()

    def mark_changed(self) -> None:
        if not self.is_changed and not self.holder.closed:
            self.is_changed = True
            self.holder.changed.append(self)


def innermost_open(scope: Scope) -> Scope:
    while scope.closed and scope is not NOWHERE:
        scope = scope.outer
    return scope


def enclosing(scope: Scope) -> Scope:
    """Where code with this context is. A generator parked at a `yield` only leaks its scope."""
    while scope is not NOWHERE and (scope.closed or scope.run.closed or scope.run.suspended):
        scope = scope.outer
    return scope


_NOBODY = Holder(time.monotonic, lambda: None)
_NOBODY.closed = True
INERT = Run(_NOBODY, Options(id=""))
"""The run of a session that is not open."""
NOWHERE: Scope = INERT.root

current: ContextVar[Scope] = ContextVar("agents_sdk.scope", default=NOWHERE)
current_scope, enter_scope = current.get, current.set
"""Bound once, since the hot paths call them."""
