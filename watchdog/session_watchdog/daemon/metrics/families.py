"""Every metric of the daemon: its name, its meaning and where it is read from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from session_watchdog.daemon.counters import (
    LATENESS_BOUNDS_MS,
    OUTCOMES,
    SNAPSHOT_RESULTS,
    Counters,
)
from session_watchdog.daemon.metrics.gauges import Gauges

PREFIX = "session_watchdog_"

_GAUGES: dict[str, tuple[str, Callable[[Gauges], float | None]]] = {
    "leader": ("1 if this daemon is scanning the namespace, else 0.", lambda of: of.leads),
    "healthy": ("1 if this daemon leads or could take over, else 0.", lambda of: of.is_healthy),
    "redis_up": (
        "0 if this daemon cannot use Redis, else 1.",
        lambda of: of.scanner.redis_problem is None,
    ),
    "scan_age_seconds": ("Time since the scan last came round.", lambda of: of.scan_age_seconds),
    "broker_up": (
        "1 if the leader is connected to the MQTT broker, else 0.",
        lambda of: of.relay.is_connected if of.relay and of.leads else None,
    ),
}
# In the order of sizes.lua's reply.
_SIZES = {
    "sessions": "Open sessions. Two runs of one session id count as two.",
    "holders": "Agent processes, silent ones included until they are given up.",
    "open_incidents": "Incidents that have no final event yet.",
    "relay_backlog_events": "Events that the MQTT broker has yet to acknowledge.",
    "export_backlog_snapshots": "Snapshots that have yet to be written to files.",
    "held_back_aborts": "Aborts that wait under the cap of aborts_per_second.",
    "pending_requests": "Requests that wait for a person to approve or deny them.",
}


def _renamed(counters: Counters, names: Mapping[str, str]) -> dict[str, int]:
    return {name: counters.events[type] for type, name in names.items()}


_COUNTERS: dict[str, tuple[str, str, Callable[[Counters], Mapping[str, int]]]] = {
    "verdicts": ("Hangs that this daemon found.", "reason", lambda of: of.verdicts),
    "warnings": ("Warnings that this daemon recorded.", "reason", lambda of: of.warnings),
    "outcomes": (
        "Outcomes of aborts, and of other incidents, that this daemon recorded.",
        "outcome",
        lambda of: _renamed(of, OUTCOMES),
    ),
    "snapshots": (
        "Snapshots that this daemon wrote to a file, or could not.",
        "result",
        lambda of: _renamed(of, SNAPSHOT_RESULTS),
    ),
}
_BOUNDS = [*(str(bound / 1000) for bound in LATENESS_BOUNDS_MS), "+Inf"]


class Families(Collector):
    def __init__(self, namespaces: Sequence[Gauges]) -> None:
        self._namespaces = namespaces

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        yield from self._sizes()
        yield from self._counters()
        yield self._records_skipped()
        yield self._lateness()

    def _gauges(self) -> Iterator[Metric]:
        for name, (meaning, read) in _GAUGES.items():
            family = GaugeMetricFamily(PREFIX + name, meaning, labels=["namespace"])
            for each in self._namespaces:
                if (value := read(each)) is not None:
                    family.add_metric([each.namespace], value)
            yield family

    def _sizes(self) -> Iterator[Metric]:
        known = [(each.namespace, sizes) for each in self._namespaces if (sizes := each.sizes)]
        for index, (name, meaning) in enumerate(_SIZES.items()):
            family = GaugeMetricFamily(PREFIX + name, meaning, labels=["namespace"])
            for namespace, sizes in known:
                family.add_metric([namespace], sizes[index])
            yield family

    def _counters(self) -> Iterator[Metric]:
        for name, (meaning, label, read) in _COUNTERS.items():
            family = CounterMetricFamily(PREFIX + name, meaning, labels=["namespace", label])
            for each in self._namespaces:
                for value, count in read(each.scanner.counters).items():
                    family.add_metric([each.namespace, value], count)
            yield family

    def _records_skipped(self) -> Metric:
        meaning = "Records in Redis that were corrupt, or from a newer protocol."
        family = CounterMetricFamily(PREFIX + "records_skipped", meaning, labels=["namespace"])
        for each in self._namespaces:
            family.add_metric([each.namespace], each.scanner.counters.records_skipped)
        return family

    def _lateness(self) -> Metric:
        family = HistogramMetricFamily(
            PREFIX + "detection_lateness_seconds",
            "Time from a limit or a lease running out until its verdict is in Redis.",
            labels=["namespace", "kind"],
        )
        for each in self._namespaces:
            counters = each.scanner.counters
            for kind, lateness in ("stall", counters.stalls), ("silence", counters.silences):
                buckets = list(zip(_BOUNDS, accumulate(lateness.counts), strict=True))
                family.add_metric([each.namespace, kind], buckets, lateness.sum_ms / 1000)
        return family
