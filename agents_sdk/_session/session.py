"""The session as its user sees it."""

import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Any, Protocol, Self, TypedDict, TypeVar, Unpack

from agents_sdk._abort import block_exit
from agents_sdk._abort.at_progress import check_progress
from agents_sdk._abort.inject import gated_method
from agents_sdk._abort.release import add_release, release_of
from agents_sdk._errors import StallWarning
from agents_sdk._model.abort import Release
from agents_sdk._model.budget import Amounts, Budget, Dollars, Price, Tally
from agents_sdk._model.digest import digest_of
from agents_sdk._model.generators import restore_scope
from agents_sdk._model.owner import calling_scope, carried_owner, is_outside
from agents_sdk._model.run import INERT, Holder, Options, Run, Scope, current, current_scope
from agents_sdk._runtime.frames import frame_at, stack, users_place
from agents_sdk._runtime.tasks import running_loop
from agents_sdk._session.entry import close_run, open_run, parent_scope
from agents_sdk._session.locks import Acquisition
from agents_sdk._session.spending import spend, tally_of
from agents_sdk._session.steps import GuestStep, Shield, Step, Wait
from agents_sdk._session.stoppable import StoppableGuestStep, StoppableStep
from agents_sdk._snapshot.notes import add_notes
from agents_sdk._util import checks
from agents_sdk.wire import checked_name

IDLE_DEFAULT = 300.0
"""Scopes inherit this very object, so `is` tells it from a 300 that the user chose."""
WAIT_TIMEOUT_DEFAULT = 3600.0
WARNING_CALLBACKS_MAX = 100

_T = TypeVar("_T")
_Callback = TypeVar("_Callback", bound=Callable[..., object])
_INFINITY = math.inf
_DEFAULTS = {observe: Options("", IDLE_DEFAULT, observe=observe) for observe in (False, True)}


class StageOptions(TypedDict, total=False):
    preflight: Mapping[str, Callable[[], object]] | None
    preflight_timeout: float | None
    verify: Callable[[Any], object] | None
    check: Callable[[], object] | None
    compensate: Callable[[], object] | None
    timeout: float | None
    idle: float | None


class StageRunner(Protocol):
    """Does the I/O behind `once`, of which a session knows nothing."""

    def once(
        self, session: "Session", key: str, fn: Callable[[], object], how: StageOptions
    ) -> Any: ...

    async def aonce(
        self, session: "Session", key: str, fn: Callable[[], object], how: StageOptions
    ) -> Any: ...


@dataclass
class Request:
    """What `Watchdog.session` was asked for. None inherits from the parent."""

    holder: Callable[[], Holder]
    id: str
    idle: float | None
    timeout: float | None
    warn_after: float | None
    max_task_age: float | None
    max_repeats: float | None
    labels: Mapping[str, str]
    observe: bool | None
    observe_default: bool
    parent: "Session | bool"
    budget: Budget | None = None
    stages: StageRunner | None = None
    is_id_generated: bool = False
    file: str = "<unknown>"
    """The one whose code asked."""
    recover: int | None = None
    is_id_foreign = False
    """A client chose the id, which therefore must not select stored stages."""
    stored_as = ""
    """Takes the place of the id in the store of stages and budgets."""

    def options(self, above: Scope | None) -> Options:
        base = above.run.options if above else _DEFAULTS[self.observe_default]
        # By position, since keywords would double the cost.
        return Options(
            self.id,
            self.idle or (above.run.limits.background_idle if above else None) or base.idle,
            # The parent's own timeout already bounds its children.
            self.timeout or _INFINITY,
            self.warn_after or base.warn_after,
            self.max_task_age or base.max_task_age,
            self.max_repeats or base.max_repeats,
            base.observe if self.observe is None else self.observe,
            {**(base.labels or {}), **self.labels} if above else self.labels,
            self.budget,
            base.recover if self.recover is None else self.recover,
        )


class Session:
    """One piece of agent work. Get one from `Watchdog.session`, and enter it with `with`.

    Before it is entered and after it has ended, its methods do nothing, but `once` raises.
    """

    def __init__(self, request: Request | None) -> None:
        self._request = request
        self._run = INERT

    @property
    def id(self) -> str | None:
        return self._request.id if self._request else None

    @property
    def run_id(self) -> str | None:
        """Names the latest entry into the block, as events and `ps` do."""
        return None if self._run is INERT else self._run.id

    def __repr__(self) -> str:
        return f"<Session {self.id!r}, {'open' if self._run.is_in_block else 'closed'}>"

    def touch(self, step: str | None = None) -> None:
        """Reports progress, from any thread. `step` names what the session is now doing."""
        # This only stores a time. `_keeper/measuring/leases.py` later makes a deadline of it.
        run = self._run
        scope = restore_scope() if run.has_generator else current_scope()
        if scope.run is not run or scope.closed:
            scope = run.scope_in(scope) or run.outside
            run = scope.run
        clock = run.clock
        scope.last = clock()
        if step is not None:
            _name_work(run, step, scope.last)
        if run.needs_slow_path:
            check_progress(run)

    def step(self, name: str, *, timeout: float | None = None, idle: float | None = None) -> Step:
        """A named part of the work. `timeout` caps it and, given alone, replaces the idle limit."""
        if type(name) is not str:
            checks.text("step name", name)
        if idle is not None:
            idle = checks.seconds("idle", idle)
        if timeout is None:
            timeout = _INFINITY
        else:
            timeout = checks.seconds("timeout", timeout)
            if idle is None:
                idle = _INFINITY
        run = self._run
        step = Step() if run.has_plain_steps and current_scope().run is run else _any_step(run)
        step.run = run
        step.name = name
        step.timeout = timeout
        step._idle = idle
        step.closed = True
        return step

    def waiting(
        self, what: str, *, on: str | None = None, timeout: float | None = WAIT_TIMEOUT_DEFAULT
    ) -> Step:
        """A declared wait, which has no idle limit. `on` is the id of the session waited for."""
        wait = Wait(self._run, checks.text("wait's name", what), _wait_cap(timeout), _INFINITY)
        if on is not None:
            wait.on = checked_name("id of the session waited for", on)
        return wait

    def acquire(
        self,
        lock: Any,
        name: str,
        *,
        shared: bool = False,
        timeout: float | None = WAIT_TIMEOUT_DEFAULT,
        slots: int | None = None,
    ) -> Acquisition:
        """Takes a lock or semaphore, abortably, and declares both the wait and the hold.

        With `shared`, the name means the same lock in every process. `slots` is the size of a
        semaphore that cannot tell its own.
        """
        checked_name("lock's name", name)
        if slots is not None:
            checks.count("slots", slots, 1)
        return Acquisition(self._run, lock, name, shared, _wait_cap(timeout), slots)

    def record(self, tool: str, args: object = None, result: object = None) -> None:
        """Feeds a finished call to the repetition detector. Only the tool's name is kept."""
        checks.text("tool's name", tool)
        scope = self._run.scope_in(current.get()) or self._run.root
        run = scope.run
        if not run.closed and not scope.in_wait:
            is_limited = run.options.max_repeats != _INFINITY
            _record(run, tool, digest_of(tool, args, result, is_limited))
        if run.stop is not None:
            check_progress(run)

    def spend(
        self,
        *,
        tokens: int | None = None,
        usd: Dollars | None = None,
        steps: int | None = None,
        prompt_tokens: int | None = None,
        completion_tokens: int | None = None,
        price: Price | None = None,
    ) -> None:
        """Charges the session and its parents. Spending past a budget aborts, in this call.

        `tokens` defaults to the prompt's and the completion's, and `price` adds their cost.
        """
        amounts = Amounts.checked(tokens, prompt_tokens, completion_tokens, usd, steps, price)
        spend(self._run.scope_in(current.get()) or self._run.root, amounts)

    @property
    def budget(self) -> Tally:
        """What has been spent so far, what is left, and whether that is `low`."""
        return tally_of(self._run)

    def note(self, /, **context: object) -> None:
        """Adds context to the snapshot. It is copied, masked and trimmed now."""
        if not self._run.closed:
            add_notes(self._run.diagnostics.notes_to_change(), context)

    def shield(self) -> Shield:
        """A block that an abort waits for. The grace period does not wait."""
        return Shield(self._run)

    def on_abort(self, callback: _Callback) -> _Callback:
        """Calls `callback()` if the session is aborted. It may be async."""
        checks.function("on_abort", callback)
        if not self._run.closed:
            add_release(self._run, Release(lambda _: callback(), running_loop()))
        return callback

    def own(self, thing: _T) -> _T:
        """Ends this child process, socket or task if the session, or this step, is stopped."""
        release = release_of(thing)
        if not self._run.closed:
            add_release(self._run, release, is_work=True)
        return thing

    def on_warning(self, callback: Callable[[StallWarning], _T]) -> Callable[[StallWarning], _T]:
        """Calls `callback(warning)` for each warning about the session. It may be async."""
        checks.function("on_warning", callback)
        callbacks = self._run.diagnostics.warning_callbacks
        if not self._run.closed and callback not in callbacks:
            if len(callbacks) >= WARNING_CALLBACKS_MAX:
                raise ValueError(
                    f"Session {self.id!r} already has {WARNING_CALLBACKS_MAX} warning callbacks."
                    " Register each one once, outside the loop."
                )
            self._run.diagnostics.add_warning_callback(callback)
        return callback

    def remaining(self) -> float:
        """Seconds to the nearest enclosing `timeout`: never negative, and `math.inf` with none."""
        run = self._run
        scope, ends = run.scope_in(current.get()) or run.root, _INFINITY
        while True:
            if not scope.closed:
                ends = min(ends, scope.began + scope.timeout)
            if scope.parent is scope:
                return max(ends - run.clock(), 0.0)
            scope = scope.parent

    def once(self, key: str, fn: Callable[[], object], **options: Unpack[StageOptions]) -> Any:
        """Runs `fn()` and stores its JSON result. A later run of the session id gets that result.

        `preflight` names checks that must pass first, and `verify(result)` must agree before it is
        stored. After an attempt that never finished, `check()` may find its result, and
        `compensate()` undoes it. `timeout` and `idle` are as for `step`.
        """
        return self._stages().once(self, key, fn, options)

    async def aonce(
        self, key: str, fn: Callable[[], object], **options: Unpack[StageOptions]
    ) -> Any:
        """As `once`, on an event loop. What the functions return is awaited, if it can be."""
        return await self._stages().aonce(self, key, fn, options)

    def _stages(self) -> StageRunner:
        stages = self._opened().stages
        assert stages is not None
        return stages

    def _opened(self) -> Request:
        """For what cannot do nothing: running a stage without its checkpoint could do it twice."""
        if self._request is None or self._run.closed:
            which = "No session is" if self._request is None else f"Session {self.id!r} is not"
            raise RuntimeError(
                f"{which} open here, so there is nowhere to keep a checkpoint and nothing was run."
                " Call this inside `with wd.session(id)`, in the process that opened it."
            )
        return self._request

    def _open(self, caller: FrameType) -> None:
        request = self._request
        if request is None:
            return
        if self._run is not INERT and self._run.is_in_block:
            raise RuntimeError(
                f"Session {self.id!r} is open already. Call Watchdog.session() for each use."
            )
        holder, parent = request.holder(), request.parent
        named = parent._run if isinstance(parent, Session) else None
        is_alone = named is None and is_outside()
        above = None if is_alone else parent_scope(holder, named or bool(parent))
        self._run = run = Run(holder, request.options(above), "session", self)
        open_run(run, above, caller, is_alone, named is not None)

    def __enter__(self) -> Self:
        self._open(frame_at(1))
        return self

    async def __aenter__(self) -> Self:
        self._open(frame_at(1))
        return self

    @gated_method
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        run = self._run
        if run is not INERT and (stop := close_run(run, error)):
            leaving = block_exit.outcome(run, stop, error)
            block_exit.wait_for_releases(run, stop)
            if leaving is not error:
                raise leaving

    # Not a coroutine function: the run must close in the call itself, which is what is gated.
    @gated_method
    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> Awaitable[None]:
        run = self._run
        if run is not INERT and (stop := close_run(run, error)):
            return block_exit.wait_then_raise(run, stop, block_exit.outcome(run, stop, error))
        return block_exit.nothing()


def _any_step(run: Run) -> Step:
    scope = run.scope_in(restore_scope())
    if (scope or run.root).run.options.recover:
        return StoppableStep() if scope else StoppableGuestStep()
    return Step() if scope else GuestStep()


def _wait_cap(timeout: float | None) -> float:
    return WAIT_TIMEOUT_DEFAULT if timeout is None else checks.seconds("timeout", timeout)


def _name_work(run: Run, step: str, now: float) -> None:
    if step != run.diagnostics.doing and not run.closed:
        checks.text("step name", step)
        if run.diagnostics.doing is not None:
            run.history.extend((run.diagnostics.doing, run.diagnostics.doing_since, now, False))
        run.diagnostics.name_work(step, now)
        run.mark_changed()


def _record(run: Run, tool: str, digest: object) -> None:
    def where() -> tuple[float, str | None]:
        return run.clock(), users_place(stack(frame_at()), run.block.package)

    if run.limits.add_call(tool[:512], digest, run.options.max_repeats, where):
        run.call_keeper()


_NO_SESSION = Session(None)


def session_of(run: Run) -> Session:
    """One that does nothing, once the run has been let go or its session entered anew."""
    session: Session | None = run.session
    return session if session is not None and session._run is run else _NO_SESSION


def current_session() -> Session:
    """The calling context's session, or one that does nothing."""
    run, owner = restore_scope().run, carried_owner()
    if run is INERT and owner is not None:
        run = owner.scope.run
    # A thread that outlives its aborted block must still find the session, to hear of the abort.
    if not (run.closed and run.stop is not None and run.block.generator is None):
        run = calling_scope().run
    return session_of(run)
