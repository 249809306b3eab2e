"""A period of time as people give it, and counts over time."""

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import NamedTuple

from session_watchdog.util.durations import seconds_in
from session_watchdog.util.text import cut

BARS = 60
# Over 30 years. A larger number is surely a Unix time, which would silently match everything.
AGO_SECONDS_MAX = 10**9
_STEPS_SECONDS = 10, 30, 60, 120, 300, 600, 1800, 3600, 21_600, 86_400, 604_800


class Period(NamedTuple):
    since_ms: int | None = None
    until_ms: int | None = None

    def __bool__(self) -> bool:
        return self != (None, None)

    @classmethod
    def parse(
        cls, since: str | None, until: str | None, now_ms: int, zone: tzinfo | None
    ) -> "Period":
        """`zone` is for a time that names none, and None is the local one. Raises `ValueError`."""
        since_ms, until_ms = (
            _moment("since", since, now_ms, zone),
            _moment("until", until, now_ms, zone),
        )
        if since_ms is not None and until_ms is not None and since_ms >= until_ms:
            raise ValueError(
                f"`since` ({since}) is not before `until` ({until}). A duration counts back from"
                " now, so `since` takes the longer one."
            )
        return cls(since_ms, until_ms)

    def holds(self, opened_ms: int, is_open: bool) -> bool:
        """An incident that opened earlier and is still open was a problem in this period too."""
        is_late = self.until_ms is not None and opened_ms >= self.until_ms
        return not is_late and (is_open or self.since_ms is None or opened_ms >= self.since_ms)


def _moment(name: str, text: str | None, now_ms: int, zone: tzinfo | None) -> int | None:
    if not text or text == "0":
        return None
    with suppress(ValueError):
        if (seconds := seconds_in(text)) <= AGO_SECONDS_MAX:
            return now_ms - round(seconds * 1000)
    try:
        moment = datetime.fromisoformat(text.strip())
        return round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise ValueError(
            f"`{name}` is {cut(text, 40)!r}. Give how long ago, as in 90m, 24h or 7d, or a time, as"
            " in 2026-01-05, 2026-01-05T14:30 or 2026-01-05T14:30Z."
        ) from None


def milliseconds(timestamp: str) -> int:
    """Zero if it is no time."""
    try:
        return round(datetime.fromisoformat(timestamp).timestamp() * 1000)
    except (ValueError, OverflowError):
        return 0


class Axis(NamedTuple):
    """`BARS` equal steps, each of which begins at a round time."""

    start_ms: int
    step_ms: int

    @classmethod
    def over(cls, times_ms: Iterable[int], period: Period, now_ms: int) -> "Axis":
        """A period with both ends is shown whole. Any other starts at its first incident."""
        last_ms = now_ms if period.until_ms is None else min(period.until_ms - 1, now_ms)
        first_ms = min(filter(None, times_ms), default=last_ms)
        if period.since_ms is not None and (period.until_ms or period.since_ms > first_ms):
            first_ms = period.since_ms
        steps_ms = (seconds * 1000 for seconds in _STEPS_SECONDS)
        week_ms = _STEPS_SECONDS[-1] * 1000
        step_ms = next(
            (ms for ms in steps_ms if last_ms // ms - first_ms // ms < BARS),
            week_ms * math.ceil((last_ms - first_ms) / week_ms / (BARS - 1)),
        )
        return cls((last_ms // step_ms - (BARS - 1)) * step_ms, step_ms)

    def bar_of(self, time_ms: int) -> int | None:
        """None before the start. A time ahead of this host's clock counts as now."""
        bar = (time_ms - self.start_ms) // self.step_ms
        return None if bar < 0 else min(bar, BARS - 1)
