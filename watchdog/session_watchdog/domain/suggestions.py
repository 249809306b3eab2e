"""Proposes a limit from a histogram of healthy work. It does no I/O."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from agents_sdk.wire.buckets import upper_seconds

SAMPLES_MIN = 20
_MARGIN = 2
_HOUR = 3600
_ROUND_SECONDS = (5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 900, 1200, 1800, 2700)
_PARAMETER = re.compile(r"[{<]")
_ANY_SEGMENTS = re.compile(r"\*|:path}|<path:")


@dataclass(frozen=True)
class Histogram:
    service: str | None
    measure: str
    """Such as `gap` or `duration`. The protocol lists them."""
    step: str | None
    """Or the route or job. None is the session itself."""
    counts: Mapping[int, int]

    @property
    def samples(self) -> int:
        return sum(self.counts.values())

    def quantile_seconds(self, share: float) -> float:
        """The upper bound of the quantile's bucket, so it is never too low."""
        buckets, wanted = sorted(self.counts), share * self.samples
        totals = accumulate(self.counts[bucket] for bucket in buckets)
        return upper_seconds(next(b for b, n in zip(buckets, totals, strict=True) if n >= wanted))


def merged(histograms: Sequence[Histogram]) -> Histogram:
    counts: Counter[int] = Counter()
    for each in histograms:
        counts.update(each.counts)
    return replace(histograms[0], step=None, counts=counts)


def suggested_seconds(histogram: Histogram) -> int | None:
    """A round limit that is at least twice the longest sample.

    It uses the longest and not a percentile, because one slow step aborts the whole run.
    """
    if histogram.samples < SAMPLES_MIN:
        return None
    least = _MARGIN * histogram.quantile_seconds(1)
    return next((s for s in _ROUND_SECONDS if s >= least), math.ceil(least / _HOUR) * _HOUR)


def route_limits(by_route: Mapping[str, int], for_all: int) -> dict[str, int]:
    """For the middleware, which gives a path the limit of the first route that matches it.

    So the longest limits come first. A route with too few samples, and so a 0 in `by_route`, is
    listed with the limit for all if it would otherwise get the shorter one of another route.
    """
    shorter = [route for route, seconds in by_route.items() if 0 < seconds < for_all]
    limits = {
        route: seconds or for_all
        for route, seconds in by_route.items()
        if seconds or any(_may_share_a_path(route, each) for each in shorter)
    }
    return dict(sorted(limits.items(), key=lambda each: -each[1]))


def _may_share_a_path(route: str, other: str) -> bool:
    for pair in zip(route.split("/"), other.split("/"), strict=False):
        if any(map(_ANY_SEGMENTS.search, pair)):
            return True
        if pair[0] != pair[1] and not any(map(_PARAMETER.search, pair)):
            return False
    return route.count("/") == other.count("/")
