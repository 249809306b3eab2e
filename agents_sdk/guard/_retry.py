"""When to try again: tenacity's capped exponential backoff, with jitter."""

import reprlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import tenacity

from agents_sdk._util import checks
from agents_sdk.guard._settings import finite_seconds

# The share of each backoff that is left to chance.
_JITTERS = {"full": 1.0, "equal": 0.5, "none": 0.0}


@dataclass(frozen=True)
class Retry:
    """Up to `attempts` in all. The nth backoff is at most `base * 2 ** (n - 1)`, and `cap`.

    `before(error, args, kwargs)` is called before each retry, and may change the list and the dict.
    """

    attempts: float = 3
    base: float = 0.5
    cap: float = 30
    _: KW_ONLY
    jitter: Literal["full", "equal", "none"] = "full"
    before: Callable[[Exception, list[Any], dict[str, Any]], object] | None = None

    def __post_init__(self) -> None:
        checks.count("attempts", self.attempts, 1)
        finite_seconds("base", self.base, may_be_zero=True)
        if finite_seconds("cap", self.cap, may_be_zero=True) < self.base:
            raise ValueError(
                f"cap={self.cap!r} is below base={self.base!r}, the first backoff."
                " Raise cap, or lower base."
            )
        if not isinstance(self.jitter, str) or self.jitter not in _JITTERS:
            raise ValueError(
                f"jitter={reprlib.repr(self.jitter)} is unknown. Give 'full', 'equal' or 'none'."
            )
        if self.before is not None:
            checks.function("before", self.before)


def schedule(
    retry: Retry,
    random: Callable[[], float],
    is_worth_retrying: Callable[[Any], bool],
    on_backoff: Callable[[float], None],
) -> tenacity.Retrying:
    """Iterate it, and give each attempt a result. Nothing sleeps here, or catches an abort."""
    ceiling = tenacity.wait_exponential(multiplier=retry.base, max=retry.cap)
    chance = _JITTERS[retry.jitter]
    return tenacity.Retrying(
        stop=lambda state: state.attempt_number >= retry.attempts,
        wait=lambda state: ceiling(state) * (1 - chance + chance * random()),
        retry=tenacity.retry_if_result(is_worth_retrying),
        sleep=lambda seconds: on_backoff(float(seconds)),
        retry_error_callback=lambda _: None,
    )
