"""Sessions, steps and waits as plain state, with no I/O.

The agent's threads write this state and the keeper reads it, without a lock: each write is one
atomic store, and where the order of two matters a comment says why.
"""

from __future__ import annotations

import asyncio
import itertools
import math
import opcode
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, Protocol

from agents_sdk._budget import Amounts, Budget
from agents_sdk._runtime.greenlets import running_thread
from agents_sdk.wire import Json, run_id

if TYPE_CHECKING:
    from agents_sdk._abort.release import Release
    from agents_sdk._abort.stop import Stop
    from agents_sdk._errors import StallWarning
    from agents_sdk._model.work import Pool, Started, Work
    from agents_sdk._repeats import Repeats, Repetition
    from agents_sdk._session import Session
    from agents_sdk.wire.address import RedisAddress
    from agents_sdk.wire.keys import Keys

HISTORY_MAX = 64
OPEN_STEPS_MAX = 10_000
DEAD_TASKS_MAX = 16

Task = asyncio.Task[Any]
Strand = Task | int
"""What runs code: a task, or by its identifier a thread or one of gevent's greenlets."""
FinishedStep = tuple[str | None, float, float, bool]
"""Its name, when it began and ended, and whether it failed."""

_YIELD_VALUE, _RESUME = opcode.opmap["YIELD_VALUE"], opcode.opmap["RESUME"]


class Holder:
    """One process's sessions, and the queues through which they get the keeper's attention."""

    abort_grace = 5.0
    may_interrupt = True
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
        self.urgent: deque[Run] = deque()
        self.changed: deque[Run] = deque()
        self.instrumented: dict[str, Any] = {}
        """The terms of each integration that is on for its sessions."""
        self.pools: dict[int, Pool] = {}
        """By the `id` of the executor."""
        self.spending = threading.RLock()
        """Held by a spender while it adds. The keeper reads `Run.spent` without it."""

    def disown(self) -> None:
        """Turns every run inert, as those inherited through `fork()` must be."""
        self.closed = True
        for run in list(self.runs.values()):
            run.attention, run.stop, run.closed = False, None, True


@dataclass
class LockFacts:
    key: str
    """Names the lock in this process or, after `shared:`, in the whole namespace."""
    slots: int | None
    """How many may hold it at once, if that is known."""
    holders: dict[Hold, None] = field(default_factory=dict)
    changes: int = 0


@dataclass(eq=False)
class Hold:
    lock: LockFacts
    strand: Strand


class GuardedCall(Protocol):
    is_over: bool

    def facts(self) -> Json:
        """For the snapshot. The keeper calls it, so it takes no lock and runs no user's code."""


class Scope:
    """A session's body, or a step or wait in it.

    What `touch` and `step` read is in slots, which is twice as fast as a default on the class.
    """

    __slots__ = (
        "began", "closed", "frame", "idle", "in_generator", "in_wait", "last", "name", "outer",
        "parent", "run", "timeout", "warned",
    )  # fmt: skip

    kind: Literal["session", "step", "wait"] = "step"
    run: Run
    name: str | None
    parent: Scope
    """The scope that this one is part of. A child session's is in its parent's run."""
    outer: Scope
    """What `current` was before. It differs from `parent` between interleaved generators."""
    began: float
    last: float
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
    on: str | None = None
    lock: LockFacts | None = None

    def __init__(self, run: Run, idle: float = math.inf, timeout: float = math.inf) -> None:
        self.run, self.idle, self.timeout = run, idle, timeout
        self.parent = self.outer = self
        self.name = self.frame = self.in_generator = None
        self.began = self.last = 0.0
        self.closed, self.warned, self.in_wait = True, False, False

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


@dataclass(frozen=True)
class Options:
    id: str
    idle: float = math.inf
    timeout: float = math.inf
    warn_after: float = math.inf
    max_task_age: float = math.inf
    max_repeats: float = math.inf
    observe: bool = False
    labels: dict[str, str] | None = None
    budget: Budget | None = None


class Run:
    """One entry into a session's block. As for `Scope`, what the hot path reads is in slots."""

    __slots__ = (
        "__dict__", "__weakref__", "attention", "clock", "closed", "deadline", "history", "holder",
        "is_changed", "is_urgent", "may_roam", "number", "options", "outside", "root", "scopes",
        "stop", "tasks", "warns_before", "work",
    )  # fmt: skip

    session: Session
    parent: Run | None = None
    depth = 0
    shielded: Sequence[Run] = ()
    """Unrelated runs further out on the same task or thread, whose aborts must wait for this."""
    task: Task | None = None
    loop: asyncio.AbstractEventLoop | None = None
    thread = 0
    generator: FrameType | None = None
    """The generator that the block is in, if it is in one."""
    may_roam: bool
    """Whether any of its blocks, or a child's, has been in a generator."""
    package = ""
    """The package that opened the session, which is the user's code wherever it is installed."""
    stands_in = False
    """It is no session, but stands for code outside any that blocks an event loop."""
    is_program = False
    """It is the whole process, under `run --instrument`."""
    is_timed_call = False
    """It is no session, but a guarded call with a deadline."""
    has_left = False
    """Its block has ended, and it stays open for work of its own that has not."""
    has_handed_over = False
    """All of that work was left to run on purpose, so a stall in it is only reported."""
    was_abandoned = False
    """Its caller went away, so nobody wants the results of its jobs."""
    waited_for: Sequence[Started] = ()
    """What the block was waiting for when an exception ended it."""
    in_thread: Work | None = None
    """The plain thread through which alone it has a parent."""
    prune_at = 64
    froze_process = False
    """Its own code held the GIL, so a freeze of the process earns it no credit."""
    cancelling_at_entry = 0
    closed: bool
    doing: str | None = None
    doing_since = 0.0
    steps_untracked = 0
    deadline: float
    """The lease as the keeper last saw it. A nearer limit must get its attention."""
    warns_before: float
    """A step opened before this would be due a warning sooner than the keeper looks again."""
    attention: bool
    """Whether the next progress must take the slow path: the keeper awaits it, or an abort does."""
    is_in_graph = False
    """Whether it, or a child, has ever waited for a session or a lock."""
    stop: Stop | None
    repeats: Repeats | None = None
    repeat_warning: Repetition | None = None
    repeated: Repetition | None = None
    """Set once a cycle has reached `max_repeats`."""
    spent = Amounts()
    budget_warned: tuple[str, ...] = ()
    phase: str | None = None
    unmet: tuple[str, ...] = ()
    """The pre-flight checks that keep it in the phase `BLOCKED_WAITING`."""
    trace_id: str | None = None
    end_trace: Callable[[], None] | None = None
    on_progress: Callable[[], None] | None = None
    """Called at the next progress, if `attention` is set."""
    failed = False
    """Its block was left by an exception."""

    def __init__(self, holder: Holder, options: Options) -> None:
        self.holder = holder
        self.clock = holder.clock
        self.options = options
        self.number = next(holder.numbers)
        self.closed = self.is_changed = True
        self.attention = self.is_urgent = self.may_roam = False
        self.deadline, self.warns_before, self.stop = math.inf, -math.inf, None
        self.root = Root(self, options.idle, options.timeout)
        # Takes the touches from threads that the session's context has not reached.
        self.outside = Scope(self)
        # Open steps, and the roots of open child sessions. A dict keeps them in order.
        self.scopes: dict[Scope, None] = {}
        # The fields of each `FinishedStep`, laid flat: tuples that pile up would set off the
        # garbage collector, which stops the host's loop for milliseconds.
        self.history: deque[Any] = deque(maxlen=4 * HISTORY_MAX)
        self.tasks: dict[weakref.ref[Task], None] = {}
        self.work: dict[Work, None] = {}
        self.holds: dict[Hold, None] = {}
        self.shields: dict[object, None] = {}
        self.notes: dict[str, object] = {}
        self.releases: list[Release] = []
        self.warning_callbacks: list[Callable[[StallWarning], object]] = []
        self.dead_tasks: list[dict[str, Any]] = []
        self.warnings_due: list[StallWarning] = []
        self.guarded_calls: dict[GuardedCall, None] = {}
        self._fate: dict[None, Stop | None] = {}

    @property
    def id(self) -> str:
        return run_id(self.holder.id, self.number)

    @property
    def has_news(self) -> bool:
        """Whether the keeper must look at it, even if it closed before they ever met."""
        return bool(self.stop or self.repeat_warning or self.warnings_due)

    @property
    def is_in_block(self) -> bool:
        return not (self.closed or self.has_left)

    @property
    def is_observed(self) -> bool:
        return self.options.observe or self.has_handed_over

    @property
    def fate(self) -> Stop | None:
        return self._fate.get(None)

    def settle(self, stop: Stop | None) -> Stop | None:
        """The block's exit (None) and an abort race through here, and the first one stands."""
        return self._fate.setdefault(None, stop)

    def lineage(self) -> Iterator[Run]:
        run: Run | None = self
        while run is not None:
            yield run
            run = run.parent

    def within(self, other: Run) -> bool:
        return self is other or other in self.lineage()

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
        frame = self.generator
        if frame is None:
            return False
        code, at = frame.f_code.co_code, frame.f_lasti
        if code[at] == _YIELD_VALUE:
            at += 2
        # The low bits of RESUME's argument tell a `yield` (1) or `yield from` (2) from an `await`.
        return code[at] == _RESUME and code[at + 1] & 3 in (1, 2)

    def let_go(self) -> None:
        """A task or thread that it started may keep the run for ever, but none of its objects."""
        self.root.frame = self.generator = self.in_thread = self.repeats = None
        self.session, self.notes, self.dead_tasks, self.waited_for = INERT.session, {}, [], ()
        self.tasks, self.work = {}, {}
        if self.stop is None:
            self.task = self.root.strand = None
            self.releases, self.warning_callbacks = [], []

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


def running_task() -> Task | None:
    loop = asyncio._get_running_loop()
    return None if loop is None else asyncio.current_task(loop)


def running_strand() -> Strand:
    return running_task() or running_thread()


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
current_scope = current.get
"""Bound once, since the hot path calls it."""
