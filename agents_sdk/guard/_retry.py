"""When to try again: capped exponential backoff, with jitter."""

import reprlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from agents_sdk._util import checks
from agents_sdk.guard._settings import finite_seconds

# Any more would overflow a float.
_DOUBLINGS_MAX = 1_000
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


def retry_backoff(retry: Retry, failures: int, random: Callable[[], float]) -> float:
    """The wait after this many failed attempts."""
    ceiling = min(retry.cap, retry.base * 2.0 ** min(failures - 1, _DOUBLINGS_MAX))
    chance = _JITTERS[retry.jitter]
    return ceiling * (1 - chance + chance * random())
