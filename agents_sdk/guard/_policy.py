"""A guard's settings, once they have been checked."""

from collections.abc import Callable
from dataclasses import dataclass

from agents_sdk._model.budget import Amounts
from agents_sdk.guard._breaker import Breaker
from agents_sdk.guard._classify import Classifier
from agents_sdk.guard._rate import Rate
from agents_sdk.guard._retry import Retry


@dataclass(frozen=True)
class Policy:
    name: str
    timeout: float
    total: float
    reserve: float
    idle: float | None
    retry: Retry
    breaker: Breaker | None
    rate: Rate | None
    cost: Amounts
    classify: Classifier | None
    key_argument: str | None
    """Set if the call has side effects."""
    clock: Callable[[], float]
    random: Callable[[], float]
