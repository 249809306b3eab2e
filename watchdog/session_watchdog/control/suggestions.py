"""Proposes limits for each service, from the samples of its healthy runs."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

from agents_sdk.wire import Json
from session_watchdog.control.problems import Warn, warn_skipped
from session_watchdog.domain.suggestions import Histogram, merged, suggested_seconds
from session_watchdog.store.client import Namespace
from session_watchdog.store.histograms import forget_histograms, read_histograms

_LIMITS = {"gap": "idle", "duration": "timeout"}
_MODEL_LIMITS = {"firstToken": "first_token", "tokenGap": "token_gap"}
_HOST_LIMITS = {"route": "routes", "job": "jobs"}


async def suggest_limits(
    namespace: Namespace, services: Collection[str], reset: bool, warn: Warn
) -> list[Json]:
    """With `reset`, it then forgets the samples that it read."""
    found, skipped = await read_histograms(namespace)
    warn_skipped(skipped, warn)
    chosen = {name: h for name, h in found.items() if not services or h.service in services}
    if reset:
        await forget_histograms(namespace, list(chosen))
    by_service: dict[str, list[Histogram]] = defaultdict(list)
    for each in sorted(chosen.values(), key=lambda each: each.step or ""):
        by_service[each.service or ""].append(each)
    return [row for service in sorted(by_service) for row in _rows(by_service[service])]


def _rows(histograms: list[Histogram]) -> Iterator[Json]:
    """Those of one service."""

    def of(measure: str) -> list[Histogram]:
        return [each for each in histograms if each.measure == measure]

    steps = (_row(e, _LIMITS[e.measure], step=e.step) for e in histograms if e.measure in _LIMITS)
    yield from sorted(steps, key=lambda row: (row["step"] or "", row["limit"]))
    for measure, limit in _MODEL_LIMITS.items():
        # `instrument` has one limit for all models, so the slowest sets it.
        if models := of(measure):
            yield _row(merged(models), limit, steps=[each.step for each in models if each.step])
    for each in of("tool"):
        if each.step:
            yield _row(each, "tools", name=each.step.removeprefix("tool "), steps=[each.step])
    for measure, limit in _HOST_LIMITS.items():
        if named := of(measure):
            hosts = {"hosts": [each.step for each in of("jobHost") if each.step]}
            # For those that have no limit of their own, such as the rare ones.
            yield _row(merged(named), limit, name=None, **(hosts if measure == "job" else {}))
            yield from (_row(each, limit, name=each.step) for each in named if each.step)


def _row(histogram: Histogram, limit: str, **more: object) -> Json:
    seconds = suggested_seconds(histogram)
    shares = {"p50Ms": 0.5, "p99Ms": 0.99, "longestMs": 1}
    return {
        "service": histogram.service,
        "step": None,
        "limit": limit,
        "suggestedMs": seconds and seconds * 1000,
        "samples": histogram.samples,
        **{name: math.ceil(histogram.quantile_seconds(q) * 1000) for name, q in shares.items()},
        **more,
    }
