"""How a guarded call can end."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, Literal, TypeVar, cast

_T = TypeVar("_T")

Limit = Literal["timeout", "total", "enclosing"]


class Failure(StrEnum):
    """Only a transient failure is retried, or counts against a breaker."""

    INVALID = "invalid"
    TRANSIENT = "transient"
    PERMANENT = "permanent"
    DEFECT = "defect"
    OUT_OF_TIME = "out_of_time"


class TransientError(Exception):
    """Raise it to say that trying again may work, but not before `retry_after` seconds."""

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class BreakerOpen(Exception):
    """The call was not made. `retry_after` is the seconds until the breaker admits probes."""

    def __init__(self, message: str = "", retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class DeadlineExceeded(TimeoutError):
    """`limit` is the guard's `timeout` or `total`, or that of an `enclosing` block or call."""

    def __init__(self, message: str = "", limit: Limit = "total") -> None:
        super().__init__(message)
        self.limit = limit


@dataclass(frozen=True)
class Outcome(Generic[_T]):
    """A guarded call's result or last error, as a value. It is true if the call succeeded."""

    value: _T | None = None
    error: Exception | None = None
    failure: Failure | None = None
    attempts: int = 0

    @property
    def ok(self) -> bool:
        return self.error is None

    def __bool__(self) -> bool:
        return self.ok

    def result(self) -> _T:
        """Returns the value, or raises the error."""
        if self.error is not None:
            raise self.error
        return cast(_T, self.value)
