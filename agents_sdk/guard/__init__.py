"""Guarded calls: deadlines, retries, a breaker and a rate limit that the watchdog understands."""

from agents_sdk.guard._breaker import Breaker
from agents_sdk.guard._classify import classify
from agents_sdk.guard._deadline import time_left
from agents_sdk.guard._failures import (
    BreakerOpen,
    DeadlineExceeded,
    Failure,
    Outcome,
    TransientError,
)
from agents_sdk.guard._guard import Guard
from agents_sdk.guard._rate import Rate
from agents_sdk.guard._retry import Retry

__all__ = [
    "Breaker",
    "BreakerOpen",
    "DeadlineExceeded",
    "Failure",
    "Guard",
    "Outcome",
    "Rate",
    "Retry",
    "TransientError",
    "classify",
    "time_left",
]
