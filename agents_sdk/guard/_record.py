"""What a snapshot shows of a guarded call. All of it is made ready in the caller's thread."""

import math
import weakref
from typing import Literal

from agents_sdk._model.run import Run
from agents_sdk._snapshot.masking import shown, shown_name
from agents_sdk.guard._breaker import Breaker
from agents_sdk.guard._failures import Failure
from agents_sdk.wire import Json

ERRORS_KEPT_MAX = 3
FINISHED_KEPT_MAX = 16
_MESSAGE_MAX = 256

State = Literal["calling", "backoff", "rate_limit", "succeeded", "failed", "cancelled"]

_finished: weakref.WeakKeyDictionary[Run, dict[str, "Record"]] = weakref.WeakKeyDictionary()


class Record:
    def __init__(self, name: str, attempts_max: float, breaker: Breaker | None) -> None:
        self.name = name
        self.state: State = "calling"
        self.attempts = 0
        self.is_over = False
        self._attempts_max = None if attempts_max == math.inf else int(attempts_max)
        self._breaker = breaker
        self._errors: tuple[Json, ...] = ()
        self._is_listed = False

    def list_in(self, run: Run) -> None:
        if not run.closed:
            self._is_listed = True
            run.diagnostics.list_call(self)

    def add_error(self, error: Exception, failure: Failure) -> None:
        if self._is_listed:
            entry = {
                "attempt": self.attempts,
                "exception": shown_name(type(error).__qualname__),
                "message": shown(_words_of(error), _MESSAGE_MAX),
                "failure": failure.value,
            }
            self._errors = (*self._errors, entry)[-ERRORS_KEPT_MAX:]

    def finish(self, run: Run, state: State) -> None:
        """The run keeps the latest finished call of each of its latest guards."""
        self.state, self.is_over = state, True
        if not self._is_listed or run.closed:
            return
        with run.holder.spending:
            finished = _finished.setdefault(run, {})
            stale = finished.pop(self.name, None)
            finished[self.name] = self
            if len(finished) > FINISHED_KEPT_MAX:
                stale = finished.pop(next(iter(finished)))
        if stale is not None:
            run.diagnostics.unlist_call(stale)

    def facts(self) -> Json:
        return {
            "name": shown_name(self.name),
            "state": self.state,
            "attempts": self.attempts,
            "attemptsMax": self._attempts_max,
            "errors": list(self._errors),
            "breaker": self._breaker and self._breaker._facts(),
        }


def _words_of(error: Exception) -> str:
    try:
        return str(error)
    except Exception:
        return "[unreadable]"
