"""The steps that integrations open.

Unlike a `with` block, a call may be entered many times: a stream is entered for each read. Between
reads it is parked, so the time that its consumer takes is judged as the consumer's.
"""

import math
import os
from collections import deque
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import ClassVar, NamedTuple

from agents_sdk._abort.at_progress import check_progress
from agents_sdk._model.owner import calling_scope, open_scope
from agents_sdk._model.run import NOWHERE, OPEN_STEPS_MAX, Run, Scope, current
from agents_sdk._model.strands import running_strand
from agents_sdk._runtime.frames import frame_at
from agents_sdk._session.session import IDLE_DEFAULT
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.wire.supervision import DEFAULT_IDLE_VARIABLE

CLIENTS = "openai", "anthropic", "google-genai", "bedrock", "litellm", "mcp"
# Time parked after an empty item still counts, up to this share of the limit. Otherwise a flood of
# them, which never makes its reader wait, would never be found.
_PARKED_SHARE = 0.1
CLIENT_TIMEOUT_DEFAULT = 600.0
"""What the OpenAI and Anthropic clients wait. It stands for a timeout that is unknown, or none."""
# The client's clock starts once it has connected, and its own error should come first.
_CONNECT_SECONDS = 5.0


class Program(NamedTuple):
    """Under `session-watchdog run --instrument`: the session of calls that have no other."""

    root: Callable[[], Scope]
    terms: CallOptions
    idle: float


class Place(NamedTuple):
    """Where a library was called: in which scope, through which integration, on what terms."""

    scope: Scope
    integration: str
    terms: CallOptions


class Call(Scope):
    is_call = True
    _inherited: float | None = None
    """The parent's idle limit when it was last entered. None if its own must be worked out anew."""
    program: ClassVar[Program | None] = None

    def __init__(self, place: Place, name: str, limit: float | None = None) -> None:
        """It is not judged until it is entered."""
        super().__init__(place.scope.run)
        self.terms = place.terms
        self.name = name
        self.parent = self.outer = place.scope
        self._limit = limit
        self._idle: float | None = None
        # Not a number, since threads may share it. A list would be allocated anew for each delta.
        self.visits: deque[None] = deque()
        self.is_fresh = True
        """Whether it has made progress since it was last entered."""
        run = self.run
        self.began = self.last = self.parked_at = place.scope.last = run.clock()
        if run.needs_slow_path:
            check_progress(run, asks_to_work=True)
        self.closed = len(run.scopes) >= OPEN_STEPS_MAX
        if self.closed:
            run.diagnostics.count_untracked_step()

    @property
    def is_entered(self) -> bool:
        return bool(self.visits)

    def is_plainly_read(self) -> bool:
        """Whether its one visitor is its parent's own code, and its last read was progress."""
        is_alone = len(self.visits) == 1 and not (self.guest or self.run.block.generator)
        return is_alone and self.is_fresh and self.began >= self.run.warns_before

    def progress(self) -> None:
        run = self.run
        (self.open_ancestor() if self.closed else self).last = run.clock()
        self.is_fresh = True
        if run.needs_slow_path:
            check_progress(run)

    def set_limit(self, limit: float | None) -> None:
        """Starts the clock again."""
        self.last = self.run.clock()
        self.change_limit(limit)

    def change_limit(self, limit: float | None) -> None:
        if limit != self._limit:
            self._limit = limit
            self._inherit()
            self.run.mark_urgent()

    def enter(self, before: Scope) -> None:
        self.visits.append(None)
        if len(self.visits) > 1 or self.closed:
            return
        run, self.strand = self.run, running_strand()
        # A stream is entered for each delta, nearly always just as it was for the last.
        is_as_before = before is self.parent and before.idle is self._inherited
        if not is_as_before or before.closed or run.closed or run.block.generator or self.guest:
            self._follow(before)
            run = self.run
        if self not in run.scopes:
            away = run.clock() - self.parked_at
            self.last += away if self.is_fresh else max(away - self.idle * _PARKED_SHARE, 0)
            run.scopes[self] = None
        self.is_fresh = False
        self._tell_keeper(self.last + (self.idle if self.idle < self.timeout else self.timeout))

    def _follow(self, before: Scope) -> None:
        """A stream belongs under whatever reads it, which would otherwise look idle."""
        reader = open_scope(before)
        if reader is not NOWHERE and not is_inside(before, self) and self not in self.run.scopes:
            self.parent = self.outer = reader
            self.run = reader.run
        self.guest = reader is NOWHERE and isinstance(self.strand, int)
        self._inherit()
        self._inherited = self.parent.idle

    def leave(self) -> None:
        self.visits.pop()
        if not self.visits and not self.closed:
            self.frame = None
            # One that is overdue stays in sight, or its verdict would be declined.
            if self.run.clock() < self.last + self.idle:
                self._park()

    def close(self, failed: bool = False) -> None:
        if not self.closed:
            self._park()
            self.closed, self.frame, self.strand = True, None, None
            self.run.history.extend((self.name, self.began, self.parked_at, failed))

    def _park(self) -> None:
        run, parent = self.run, self.open_ancestor() if self.parent.closed else self.parent
        self.parked_at = now = run.clock()
        if self in run.scopes:
            # The parent has its progress before it becomes a leaf again.
            parent.last = now
            run.scopes.pop(self, None)
            self._tell_keeper(now + parent.idle)

    def _inherit(self) -> None:
        self._idle = limit = self._own(self._limit)
        self.idle = self.seconds(limit)
        self.in_wait = self.open_ancestor().in_wait

    def seconds(self, limit: float | None) -> float:
        """What `limit` comes to for this call."""
        return self._own(limit) or self.open_ancestor().idle

    def _own(self, limit: float | None) -> float | None:
        parent, program = self.open_ancestor(), Call.program
        if limit is None and program and parent is parent.run.root and parent.run.role == "program":
            return program.idle
        return limit

    def _tell_keeper(self, deadline: float) -> None:
        run = self.run
        if deadline < run.deadline or run.needs_slow_path or self.began < run.warns_before:
            run.mark_urgent()
        elif not run.is_changed:
            run.mark_changed()


class Request(Call):
    """A call that its client times out by itself. The default idle limit does not come before."""

    _client_timeout = CLIENT_TIMEOUT_DEFAULT

    def allow(self, timeout: object) -> None:
        """Takes a number of seconds, or an `httpx.Timeout`."""
        seconds = getattr(timeout, "read", timeout)
        is_set = isinstance(seconds, int | float) and 0 < seconds < math.inf
        self._client_timeout = seconds if is_set else CLIENT_TIMEOUT_DEFAULT  # type: ignore[assignment]
        self._inherited = None
        if self.is_entered:
            self._inherit()
            self.run.mark_urgent()

    @property
    def has_default_limit(self) -> bool:
        return self._is_default(self._limit)

    def _is_default(self, limit: float | None) -> bool:
        return (super()._own(limit) or self.open_ancestor().idle) is IDLE_DEFAULT

    def _own(self, limit: float | None) -> float | None:
        if self._is_default(limit):
            return max(IDLE_DEFAULT, self._client_timeout + _CONNECT_SECONDS)
        return super()._own(limit)

    def _inherit(self) -> None:
        super()._inherit()
        # A limit of its own excuses it to `run`, but not from an `--idle` that the user gave.
        if self.has_default_limit and DEFAULT_IDLE_VARIABLE not in os.environ:
            self._idle = None


class Visit:
    """While it is open, the call is judged and is the context's scope."""

    __slots__ = ("_before", "_call")

    def __init__(self, call: Call | None) -> None:
        self._call = call

    def __enter__(self) -> None:
        self._enter(frame_at(1))

    def _enter(self, frame: FrameType) -> None:
        if call := self._call:
            self._before = current.get()
            call.enter(self._before)
            if not call.closed:
                call.frame = call.frame or frame
                current.set(call)

    def takes(self, item: object) -> bool:
        """Whether it has dealt with the item, so that no watch need be shown it.

        It is also asked between visits, of an item that was read ahead.
        """
        return False

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if call := self._call:
            call.leave()
            # By identity, not by token: a generator may be finalised in another context.
            if (scope := current.get()) is call or is_inside(scope, call):
                current.set(self._before)


class Pause(Call):
    """A declared wait that stops the clock of the call it is in, without starting it afresh."""

    kind = "wait"

    def __init__(self, place: Place, name: str) -> None:
        scope = place.scope
        # Unless the user has set a limit, each attempt gets the whole of its client's timeout.
        starts_afresh = isinstance(scope, Request) and scope.has_default_limit
        self._silence = 0.0 if starts_afresh else scope.run.clock() - scope.last
        super().__init__(place, name, math.inf)
        self.timeout = place.terms.human

    def _park(self) -> None:
        parent = self.parent
        is_silent = parent.last <= self.began
        super()._park()
        if (
            is_silent
            and isinstance(parent, Call)
            and not parent.closed
            and self._silence < parent.idle
        ):
            parent.last -= self._silence
            parent.run.mark_urgent()


class HumanWait(Call):
    kind = "wait"

    def __init__(self, place: Place) -> None:
        super().__init__(place, "human input", math.inf)
        self.timeout = place.terms.human
        self.enter(place.scope)
        self.strand = None


class _UntilProgress(HumanWait):
    """Nothing tells of its answer, except that the work goes on."""


def await_human(place: Place) -> None:
    """A framework has handed control back for a person's answer. Any progress ends the wait."""
    run = place.scope.run
    if run.stop is not None or run.closed:
        return
    if run.limits.on_progress and any(
        each.open_ancestor() is place.scope for each in _waits_in(run)
    ):
        return
    _UntilProgress(place)

    def end() -> None:
        run.limits.call_at_progress(None)
        # All of them, since two threads may each have begun one.
        for wait in _waits_in(run):
            wait.close()

    run.limits.call_at_progress(end)
    run.await_progress()


def _waits_in(run: Run) -> list[_UntilProgress]:
    return [each for each in list(run.scopes) if isinstance(each, _UntilProgress)]


def is_inside(scope: Scope, call: Scope) -> bool:
    while scope is not call and scope.outer is not scope:
        scope = scope.outer
    return scope is call


def place_of(integration: str) -> Place | None:
    """None outside a session, and in one for which the integration is off."""
    scope, program = calling_scope(), Call.program
    if scope is NOWHERE and program:
        scope = program.root()
    terms = scope.run.holder.instrumented.get(integration)
    if terms is None and isinstance(scope, Call) and integration in CLIENTS:
        terms = scope.terms
    if terms is None and program and not scope.closed:
        terms = program.terms
    return terms and Place(scope, integration, terms)
