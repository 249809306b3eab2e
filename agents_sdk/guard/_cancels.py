"""Tells an abort or a cancel from a failure, even when a client has made it an error of its own."""

import asyncio
import concurrent.futures

from agents_sdk._errors import SessionAborted
from agents_sdk._model.owner import runs_of_caller
from agents_sdk._model.run import Run
from agents_sdk._model.strands import running_task

_CHAIN_MAX = 10


class Cancels:
    """Only what comes after the call began counts, so clean-up code can make guarded calls."""

    def __init__(self, run: Run) -> None:
        self._task = task = running_task()
        self._cancelling = task.cancelling() if task else 0
        self._unaborted = [each for each in runs_of_caller(run) if each.stop is None]

    def explain(self, error: Exception) -> bool:
        if isinstance(error, SessionAborted | concurrent.futures.CancelledError):
            return True
        if isinstance(error, ExceptionGroup) and error.subgroup(SessionAborted):
            return True
        if any(run.stop is not None and not run.abort.shields for run in self._unaborted):
            return True
        # The count alone cannot tell: before Python 3.13, a failed TaskGroup leaves it high.
        is_cancelling = self._task is not None and self._task.cancelling() > self._cancelling
        return is_cancelling and _was_raised_over_cancel(error)


def _was_raised_over_cancel(error: BaseException) -> bool:
    for _ in range(_CHAIN_MAX):
        if isinstance(error, BaseExceptionGroup) or error.__context__ is None:
            return False
        error = error.__context__
        if isinstance(error, asyncio.CancelledError):
            return True
    return False
