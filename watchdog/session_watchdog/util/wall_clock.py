"""The time of day, as it is written in events and in the log."""

import time
from functools import lru_cache


def now_as_text() -> str:
    """ISO 8601 in UTC, to the millisecond. Far cheaper than `datetime`."""
    return _millisecond(time.time_ns() // 1_000_000)


@lru_cache(maxsize=1)
def _millisecond(milliseconds: int) -> str:
    return f"{_second(milliseconds // 1000)}.{milliseconds % 1000:03}Z"


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
