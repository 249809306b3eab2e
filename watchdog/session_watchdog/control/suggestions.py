"""Proposes a limit for each service and step, from the samples of its healthy runs."""

import math
from collections.abc import Collection

from agents_sdk.wire import Json
from session_watchdog.control.problems import Warn, warn_skipped
from session_watchdog.domain.suggestions import Histogram, suggested_seconds
from session_watchdog.store.client import Namespace
from session_watchdog.store.histograms import forget_histograms, read_histograms

_LIMITS = {"gap": "idle", "duration": "timeout"}


async def suggest_limits(
    namespace: Namespace, services: Collection[str], reset: bool, warn: Warn
) -> list[Json]:
    """With `reset`, it then forgets the samples that it read."""
    found, skipped = await read_histograms(namespace)
    warn_skipped(skipped, warn)
    chosen = {name: h for name, h in found.items() if not services or h.service in services}
    if reset:
        await forget_histograms(namespace, list(chosen))
    rows = (_row(each) for each in chosen.values() if each.measure in _LIMITS)
    return sorted(rows, key=lambda row: (row["service"] or "", row["step"] or "", row["limit"]))


def _row(histogram: Histogram) -> Json:
    seconds = suggested_seconds(histogram)
    shares = {"p50Ms": 0.5, "p99Ms": 0.99, "longestMs": 1}
    return {
        "service": histogram.service,
        "step": histogram.step,
        "limit": _LIMITS[histogram.measure],
        "suggestedMs": seconds and seconds * 1000,
        "samples": histogram.samples,
        **{name: math.ceil(histogram.quantile_seconds(q) * 1000) for name, q in shares.items()},
    }
