"""The time of day, as it is written in events and in the log."""

import time
from functools import lru_cache


def now_as_text() -> str:
    """ISO 8601 in UTC, to the millisecond. It takes half the time that `datetime` does."""
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_second(seconds)}.{milliseconds:03}Z"


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
