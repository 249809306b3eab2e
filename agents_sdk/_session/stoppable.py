"""The user's steps in a session with `recover`. Each can be stopped while the session goes on."""

import math
from collections.abc import Awaitable
from types import TracebackType
from typing import Self

from agents_sdk._abort import attempt_exit, block_exit
from agents_sdk._abort.inject import gated_method
from agents_sdk._errors import StepStalled
from agents_sdk._model.attempts import Attempt, StepStop
from agents_sdk._session.steps import GuestStep, Step


class StoppableStep(Step):
    _is_awaited = False

    def __enter__(self) -> Self:
        self.between_attempts_since = self.run.clock()
        super().__enter__()
        if not self.closed:
            attempt_exit.open_attempt(self, self.frame, lambda: True, self._is_awaited)
        self.between_attempts_since = -math.inf
        return self

    async def __aenter__(self) -> Self:
        self._is_awaited = True
        return self.__enter__()

    def _close(self, error: BaseException | None) -> tuple[Attempt, StepStop] | None:
        attempt = self.attempt
        if isinstance(attempt, Attempt) and (stop := attempt_exit.close_attempt(attempt, error)):
            return attempt, stop
        Step.__exit__(self, None if error is None else type(error), error, None)
        return None

    @gated_method
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if stopped := self._close(error):
            # It stays open while its work is stopped, or the step around it would look idle.
            try:
                attempt_exit.leave(*stopped, error)
            finally:
                Step.__exit__(self, StepStalled, None, None)

    @gated_method
    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> Awaitable[None]:
        stopped = self._close(error)
        return self._leave_later(*stopped, error) if stopped else block_exit.nothing()

    async def _leave_later(
        self, attempt: Attempt, stop: StepStop, error: BaseException | None
    ) -> None:
        try:
            await attempt_exit.leave_later(attempt, stop, error)
        finally:
            Step.__exit__(self, StepStalled, None, None)


class StoppableGuestStep(StoppableStep, GuestStep):
    pass
