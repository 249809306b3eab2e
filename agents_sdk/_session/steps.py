"""The blocks inside a session: steps, waits and shields. These are the hot path."""

from collections.abc import Sequence
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Self

from agents_sdk._abort.at_progress import check_progress
from agents_sdk._abort.inject import gated_method
from agents_sdk._model.generators import GENERATOR, forget, remember, restore_scope
from agents_sdk._model.owner import calling_scope, stoppable_runs
from agents_sdk._model.run import (
    INERT,
    NOWHERE,
    OPEN_STEPS_MAX,
    Run,
    Scope,
    current,
    current_scope,
    enter_scope,
    innermost_open,
)
from agents_sdk._model.strands import running_strand
from agents_sdk._runtime.frames import frame_at

_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}
_caller = frame_at


def with_statement(frame: FrameType) -> FrameType:
    """The frame whose `with` this is, past context managers that only wrap ours."""
    while (caller := frame.f_back) is not None and (
        frame.f_code.co_name in _ENTERING or caller.f_code.co_name in ("__enter__", "__aenter__")
    ):
        frame = caller
    return frame


class Block:
    """Lets a block that never waits be used with `async with` too."""

    __slots__ = ()

    def __enter__(self) -> Self:
        raise NotImplementedError

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, _)


class Step(Scope, Block):
    """A named part of a session's work."""

    __slots__ = ("_idle",)
    _idle: float | None

    # `Session.step` and then entering fill in the fields, which saves a call.
    if TYPE_CHECKING:

        def __init__(self) -> None: ...
    else:
        __init__ = object.__init__

    def touch(self) -> None:
        """Progress for this very step, from any context."""
        run = self.run
        self.last = run.clock()
        if run.needs_slow_path:
            check_progress(run)

    def __enter__(self) -> Self:
        run = self.run
        outer = parent = current_scope()
        if parent.run is not run or parent.closed or run.has_generator:
            outer, parent = _outer_and_parent(run)
            run = self.run = parent.run
        clock = run.clock
        now = parent.last = clock()
        if run.needs_slow_path:
            check_progress(run, asks_to_work=True)
        if not self.closed:
            raise RuntimeError(f"Step {self.name!r} is open already. Call step() for each use.")
        if run.closed and run.stop is None:
            return self
        scopes = run.scopes
        if scopes and len(scopes) >= OPEN_STEPS_MAX:
            run.diagnostics.count_untracked_step()
            return self
        limit = self._idle
        if limit is None:
            limit = parent.idle
        self.idle = limit
        self.parent = parent
        self.outer = outer
        self.began = self.last = now
        self.in_wait = parent.in_wait
        self.in_generator = None
        self.frame = frame = _caller(1)
        if frame.f_code is not run.plain_code:
            self._find_with_statement(frame)
        self.closed = self.warned = False
        # Registered before the lease is read: the keeper then sees the step, or we see its lease.
        scopes[self] = None
        enter_scope(self)
        if self.timeout < limit:
            limit = self.timeout
        if now + limit < run.deadline or now < run.warns_before:
            run.mark_urgent()
        elif not run.is_changed:
            run.mark_changed()
        return self

    def _find_with_statement(self, caller: FrameType) -> None:
        code = caller.f_code
        if code.co_name in _ENTERING:
            self.frame = caller = with_statement(caller)
        elif not code.co_flags & GENERATOR:
            self.run.plain_code = code
            return
        if caller.f_code.co_flags & GENERATOR:
            remember(self, caller)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self.closed:
            return
        run = self.run
        parent = self.parent
        if parent.closed:
            parent = self.open_ancestor()
        # The parent has its progress before it becomes a leaf again.
        clock = run.clock
        now = parent.last = clock()
        self.closed = True
        self.frame = None
        if self.in_generator is not None:
            forget(self, self.in_generator)
        run.scopes.pop(self, None)
        run.history.extend((self.name, self.began, now, kind is not None))
        # Closed by identity, not by token: a generator may be finalised in another context.
        if current_scope() is self:
            enter_scope(self.outer)
        if now + parent.idle < run.deadline or run.needs_slow_path:
            run.mark_urgent()
        elif not run.is_changed:
            run.mark_changed()


def _outer_and_parent(run: Run) -> tuple[Scope, Scope]:
    """For a step of `run` that the calling code opens."""
    outer = restore_scope() if run.has_generator else current_scope()
    if outer.run is run and not outer.closed:
        return outer, outer
    outer = innermost_open(outer)
    return outer, run.scope_in(outer) or run.scope_in(calling_scope()) or run.root


class GuestStep(Step):
    """A step opened where the session's context has not reached, such as in a plain thread.

    For as long as it is open, that thread works for the session and can be interrupted.
    """

    def __enter__(self) -> Self:
        self.strand = running_strand()
        self.guest = isinstance(self.strand, int)
        if self.guest and self.run.needs_slow_path:
            check_progress(self.run, asks_to_work=True, opens_step=True)
        super().__enter__()
        if not self.closed:
            self.frame = with_statement(frame_at(1))
        return self

    __exit__ = gated_method(Step.__exit__)


class Wait(GuestStep):
    """A declared wait: it has a cap, and no idle limit."""

    kind = "wait"

    def __init__(self, run: Run, name: str, timeout: float, idle: float) -> None:
        self.run, self.name, self.timeout, self._idle, self.closed = run, name, timeout, idle, True

    def __enter__(self) -> Self:
        is_guest = self.run.scope_in(current.get()) is None
        super().__enter__()
        self.in_wait, self.guest = True, self.guest and is_guest
        if not self.closed and (self.on is not None or self.lock is not None):
            for run in self.run.lineage():
                run.limits.join_graph()
            self.run.mark_urgent()
        return self


class Shield(Block):
    """Holds back the abort of its run, and of the runs around it."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __enter__(self) -> Self:
        scope = self._run.scope_in(current.get()) or self._run.scope_in(calling_scope()) or NOWHERE
        self.strand = running_strand()
        scope = self._run.root if scope is NOWHERE else scope
        self._runs = stoppable_runs(scope)
        for run in self._runs:
            if run is not INERT:
                run.abort.raise_shield(self, (scope, run.clock()))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        lower_shield(self, self._runs)
        if kind is None:
            for run in self._runs:
                if run.stop is not None:
                    check_progress(run)


def lower_shield(shield: object, runs: Sequence[Run]) -> None:
    for run in runs:
        run.abort.lower_shield(shield)
        if run.stop is not None:
            run.call_keeper()
