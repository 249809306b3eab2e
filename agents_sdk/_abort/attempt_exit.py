"""The two ends of an attempt. Its exit holds the session back until the step has really stopped."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Callable
from types import FrameType, TracebackType
from typing import Self

from agents_sdk._abort import block_exit
from agents_sdk._abort.at_progress import raise_abort
from agents_sdk._abort.inject import gated_method
from agents_sdk._errors import StepStalled
from agents_sdk._inspect.claims import is_given_up
from agents_sdk._inspect.waiting import awaited_when_raised
from agents_sdk._model.abort import Account, Stop
from agents_sdk._model.attempts import Attempt, StepStop, attempts_around, has_recoveries_left
from agents_sdk._model.run import Run, Scope
from agents_sdk._model.strands import running_strand, running_task
from agents_sdk._model.work import Job, Work, is_over, work_of
from agents_sdk._runtime.frames import frame_at
from agents_sdk._runtime.greenlets import hub_sleep, running_thread
from agents_sdk.wire import derived_id

_POLL_SECONDS = 0.002


def open_attempt(
    scope: Scope, frame: FrameType | None, can_recover: Callable[[], bool], is_awaited: bool
) -> Attempt | None:
    """None if the session has no recovery left."""
    if scope.closed or not has_recoveries_left(scope.run):
        return None
    task, thread = running_task(), running_thread()
    attempt = Attempt(scope, can_recover, is_awaited or task is None)
    attempt.block.enter(thread, task, scope.in_generator)
    attempt.block.count_as_users(scope.run.block.package)
    attempt.root.frame = frame
    attempt.open(task or thread)
    scope.attempt = attempt  # type: ignore[misc]
    return attempt


def close_attempt(attempt: Attempt, error: BaseException | None) -> StepStop | None:
    """Returns its stop, if one came first. `leave` or `leave_later` must then follow."""
    if attempt.abort.fate is None:
        attempt.scope.between_attempts_since = attempt.clock()  # type: ignore[misc]
    elif error is not None:
        attempt.owned.note_broken_wait(awaited_when_raised(attempt, error))
    stop = attempt.close()
    attempt.scope.attempt = attempt.around  # type: ignore[misc]
    if not isinstance(stop, StepStop):
        attempt.let_go()
        return None
    attempt.call_keeper()
    return stop


def leave(attempt: Attempt, stop: StepStop, error: BaseException | None) -> None:
    """Raises `StepStalled` in place of `error`, or lets what must win go on."""
    if not _gives_way(attempt, stop, error):
        if attempt.exit_can_wait or _has_blocked_its_loop(stop):
            _wait_until_settled(attempt, stop)
        elif _outwait_given_up_jobs(attempt, stop) and not _live(stop):
            attempt.save(stop)
        _raise(attempt, stop, error)


async def leave_later(attempt: Attempt, stop: StepStop, error: BaseException | None) -> None:
    if not _gives_way(attempt, stop, error):
        await block_exit.drop_passed_on_cancel(attempt, running_task())
        await asyncio.wait([asyncio.wrap_future(stop.settled)], timeout=2 * stop.grace)
        _raise(attempt, stop, error)


def _wait_until_settled(attempt: Attempt, stop: StepStop) -> None:
    until = attempt.clock() + 2 * stop.grace
    if (sleep := hub_sleep()) is None:
        concurrent.futures.wait([stop.settled], 2 * stop.grace)
    while sleep and not stop.settled.done() and attempt.clock() < until:
        sleep(_POLL_SECONDS)


def _gives_way(attempt: Attempt, stop: StepStop, error: BaseException | None) -> bool:
    """To a cancel by someone else, to `KeyboardInterrupt` and its kind, and to wider stops."""
    leaving = block_exit.outcome(attempt, stop, error)
    if not isinstance(leaving, StepStalled):
        if leaving is not error:
            raise leaving
        return True
    strand = running_strand()
    for wider in (*attempt.scope.run.lineage(), *attempts_around(attempt.scope)):
        if wider.stop and strand in wider.stop.told and not (wider.closed or wider.abort.shields):
            if error is None or isinstance(error, Exception):
                raise_abort(wider, wider.stop, error)
            return True
    return False


def _live(stop: Stop) -> list[object]:
    own = (each for each in list(stop.own) if not (isinstance(each, Work) and each.is_clean_up))
    return [each for each in own if not is_over(each)]  # type: ignore[arg-type]


def _outwait_given_up_jobs(attempt: Attempt, stop: StepStop) -> bool:
    """Whether they have ended. The block's own clean-up let go of them, too late to be held for."""
    jobs = [each for each in work_of(attempt) if isinstance(each, Job) and is_given_up(each)]
    until = attempt.clock() + stop.cleanup
    while not all(map(is_over, jobs)):
        if attempt.clock() >= until or concurrent.futures.wait([stop.settled], _POLL_SECONDS).done:
            return False
    return True


def _has_blocked_its_loop(stop: StepStop) -> bool:
    """Then the loop may as well wait a moment longer, unless it must run what is waited for."""
    if stop.cancelling_before:
        return False
    live = _live(stop)
    return all(isinstance(each, Work) for each in live) if live else stop.ends_children


def _raise(attempt: Attempt, stop: StepStop, error: BaseException | None) -> None:
    run = attempt.scope.run
    attempt.lose(stop)
    is_saved = stop.settled.result()
    if is_saved and not attempt.can_recover():
        # Its first content slipped in between the verdict and the stop.
        run.request_abort(_for_unhandled(run, stop.error(run.options.id)))
        run.call_keeper()
        is_saved = False
    if is_saved:
        raise stop.error(run.options.id) from error
    if run.stop is None:
        raise stop.for_session.error(run.options.id) from error
    raise_abort(run, run.stop, error)


def abort_if_unhandled(run: Run, error: BaseException) -> None:
    """As the session's block ends. A stall that nobody has handled is an abort after all."""
    strand = running_strand()
    for attempt in run.abort.stopping:
        stop = attempt.stop
        if not attempt.closed and attempt.root.strand == strand and isinstance(stop, StepStop):
            # The step was entered by hand, and its exit has not been called.
            stop.for_session.cancels = stop.cancels
            attempt.lose(stop)
    while isinstance(error, ExceptionGroup) and error.split(StepStalled)[1] is None:
        error = error.exceptions[0]
    if isinstance(error, StepStalled) and error.session_id == run.options.id:
        run.request_abort(_for_unhandled(run, error))


def _for_unhandled(run: Run, stalled: StepStalled) -> Stop:
    incident_id = stalled.incident_id or ""
    if run.abort.decide_outcome(incident_id, is_saved=False):
        incident_id = derived_id(incident_id, "unhandled")  # That one has been closed.
    stop = Stop(stalled.reason, stalled.step, stalled.stuck_at, incident_id, run.holder.abort_grace)
    stop.account = Account(f"Step {stalled.step!r} was stopped, and nothing handled that.")
    if run.holder.closed:
        stop.note_released()
    return stop


class Stoppable:
    """One try at a call's work, for `with` or `async with`. It may raise `StepStalled`."""

    def __init__(self, scope: Scope, can_recover: Callable[[], bool]) -> None:
        self._scope, self._can_recover = scope, can_recover
        self._attempt: Attempt | None = None

    def was_stopped(self) -> bool:
        """Else a `StepStalled` is from a step inside it."""
        return self._attempt is not None and self._attempt.stop is not None

    def __enter__(self) -> Self:
        self._attempt = open_attempt(self._scope, frame_at(1), self._can_recover, False)
        return self

    async def __aenter__(self) -> Self:
        self._attempt = open_attempt(self._scope, frame_at(1), self._can_recover, True)
        return self

    @gated_method
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._attempt and (stop := close_attempt(self._attempt, error)):
            leave(self._attempt, stop, error)

    @gated_method
    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> Awaitable[None]:
        if self._attempt and (stop := close_attempt(self._attempt, error)):
            return leave_later(self._attempt, stop, error)
        return block_exit.nothing()
