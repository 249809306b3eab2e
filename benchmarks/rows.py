"""Holds the figures against the targets. A row that lacks a figure is shown, but not judged."""

from typing import NamedTuple

from benchmarks import units
from benchmarks.stack import SLOWLOG_SECONDS_MIN
from benchmarks.units import cores, duration, size

FLAT_GROWTH_MAX = 1.1
_STREAMS = {
    "chunked": ("A stream of 4,000 deltas", 1.05),
    "whole": ("The same, in one body", 1.05),
    "paced": ("The same, a millisecond apart", None),
    "async": ("The same, async", 1.05),
    "responses": ("A Responses stream", 1.05),
    "responses_async": ("A Responses stream, async", 1.05),
    "anthropic": ("An Anthropic stream", 1.05),
    "anthropic_async": ("An Anthropic stream, async", 1.05),
    "bedrock": ("A Bedrock stream", None),
}


class Row(NamedTuple):
    measure: str
    ours: str = ""
    beside: str = ""
    ratio: str = ""
    target: str = ""
    holds: bool | None = None


def _row(title, unit, ours, other=None, who="", *, share=None, most=None):
    """The target is a `share` of the other's figure, or `most` in our own unit."""
    ratio = ours / other if ours is not None and other and other > 0 else None
    target, holds = "", None
    if share is not None:
        target, holds = units.ratio(share), None if ratio is None else ratio <= share
    elif most is not None:
        target, holds = unit(most), None if ours is None else ours <= most
    return Row(
        title,
        "" if ours is None else unit(ours),
        "" if other is None else f"{who} {unit(other)}",
        "" if ratio is None else units.ratio(ratio),
        target,
        holds,
    )


def _at(figures, *path):
    for key in path:
        if figures is None:
            return None
        figures = figures[key] if isinstance(key, int) else figures.get(key)
    return figures


def server_cores(figures):
    return figures and figures["cores"]["redis"] + figures["cores"]["daemon"]


def rows(figures):
    parts = _lateness, _burst, _cost, _agent, _daemon, _scale, _churn, _cluster, _untargeted
    return [row for part in parts for row in part(figures)]


def _lateness(figures):
    etcd = _at(figures, "etcd_lateness", "p99"), "etcd"
    for key, words in (("subscriber", "the subscriber"), ("caught", "`SessionAborted` caught")):
        ours = _at(figures, "lateness", key, "p99")
        yield _row(f"A limit runs out, to {words}, p99", duration, ours, *etcd, share=1 / 25)
    yield from _hindered(figures)
    early = list(_values_of("early", figures))
    yield _row("Early verdicts, in any measure", str, sum(early) if early else None, most=0)
    yield _row(
        "An operator's abort reaches the agent, p50",
        duration,
        *(_at(figures, "operator", "p50"), _at(figures, "temporal_cancel", "p50"), "Temporal"),
        share=1 / 500,
    )
    silence = _at(figures, "silence", "p99")
    yield _row("`process_silent` after the lease, p99", duration, silence, *etcd, share=1 / 4)


def _hindered(figures):
    for key, words, most in (
        ("subscriber", "the subscriber", 0.03),
        ("caught", "`SessionAborted`", 0.05),
    ):
        busy, calm = (_at(figures, name, key, "p99") for name in ("busy", "lateness"))
        title = f"Beside a CPU-bound thread, to {words}, p99"
        yield _row(title, duration, busy, calm, "alone", most=most)
    title = f"200 ms from Redis, beside {_at(figures, 'far', 'healthy') or 5_000:,} sessions"
    for key, words in (("caught", "`SessionAborted`"), ("outcome", "its event")):
        many, few = (_at(figures, "far", each, key, "max") for each in ("many", "few"))
        yield _row(f"{title}, to {words}, at worst", duration, many, few, "beside 25", share=1.5)


def _values_of(key, tree):
    if isinstance(tree, dict):
        if key in tree:
            yield tree[key]
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _values_of(key, branch)


def _burst(figures):
    ours = _at(figures, "burst", "last_verdict")
    title = f"{_at(figures, 'burst', 'stalls') or 10_000:,} stalls at once, to the last verdict"
    etcd, floor = _at(figures, "etcd_burst", "last_verdict"), _at(figures, "burst", "floor")
    yield _row(title, duration, ours, etcd, "etcd", share=1 / 3)
    title = "The same, beside as many bare messages"
    yield _row(title, duration, ours, floor, "aiomqtt", share=1.5)
    caught = _at(figures, "burst", "last_caught")
    title = "The same, to the last `SessionAborted` caught"
    yield _row(title, duration, caught, floor, "aiomqtt", share=2)
    used = _at(figures, "burst", "cpu_to_last_caught", "agent")
    yield _row("The agent's CPU until then, all under one GIL", duration, used, floor, "aiomqtt")
    caught = _at(figures, "burst_of_tasks", "last_caught")
    yield _row("To the last caught, if each awaits a task", duration, caught, floor, "aiomqtt")
    for key, words in (("p50", "p50"), ("max", "the worst")):
        lag = _at(figures, "burst", "neighbours_lag", key)
        yield _row(f"A healthy neighbour's lag in that burst, {words}", duration, lag)
    flood = figures.get("flood")
    title = f"{_at(flood, 'per_second') or 1_000:,.0f} new hangs a second"
    yield _row(f"{title}: the latest abort", duration, _at(flood, "caught", "max"), most=2)
    yield _row(f"{title}: the latest snapshot", duration, _at(flood, "snapshot", "max"))
    runs = [figures[each] for each in ("burst", "burst_of_tasks", "flood") if each in figures]
    failed = sum(each["snapshots_failed"] + each["aborts_failed"] for each in runs)
    yield _row("Failed aborts and snapshots, in those", str, failed if runs else None, most=0)


def _cost(figures):
    largest, etcd = _at(figures, "cost", "sizes", -1), figures.get("etcd_cost")
    title = f"Redis and daemon CPU, {_at(largest, 'sessions') or 100_000:,} live sessions"
    yield _row(title, cores, server_cores(largest), _at(etcd, "cores"), "etcd", share=1 / 30)
    memory = largest and max(largest["bytes_a_session"].values())
    theirs = _at(etcd, "bytes_a_lease")
    yield _row("Redis memory a session", size, memory, theirs, "etcd", share=1 / 4)
    yield _row("The same, by itself", size, memory, most=600)


def _agent(figures):
    for key, title, share in (("touch", "`touch()`", 2), ("step", "`with step()`", 2.5)):
        ours, floor = _at(figures, "touch", key), _at(figures, "touch", f"{key}_floor")
        yield _row(title, duration, ours, floor, "floor", share=share)
    for key, how in (("session", "with"), ("async_session", "async with")):
        ours, in_all = (_at(figures, "touch", each) for each in (key, f"{key}_in_all"))
        yield _row(f"Opening and closing a session, `{how}`", duration, ours, most=15e-6)
        yield _row(f"The whole process's CPU for that, `{how}`", duration, in_all)
    floor = _at(figures, "touch", "import_floor"), "`import redis`"
    for key, title, share in (
        ("import", "CPU of `import agents_sdk`", 0.5),
        ("import_watchdog", "CPU of `from agents_sdk import Watchdog`", None),
        ("first_session", "CPU of that, `Watchdog()` and a first session", None),
    ):
        yield _row(title, duration, _at(figures, "touch", key), *floor, share=share)
    yield _row("`Watchdog()` returns after", duration, _at(figures, "touch", "watchdog"))
    yield _row("A session opened at once waits for", duration, _at(figures, "touch", "first_wait"))
    for key, title in (("submit", "A pool's job"), ("task", "A task")):
        floor = _at(figures, "touch", f"{key}_floor")
        for where, share in (("inside", 1.5), ("outside", 1.1)):
            ours = _at(figures, "touch", f"{key}_{where}")
            yield _row(f"{title}, {where} a session", duration, ours, floor, "no SDK", share=share)
    for key, (title, share) in _STREAMS.items():
        ours, floor = (_at(figures, "stream", key, each) for each in ("watched", "floor"))
        yield _row(f"{title}: the reader's CPU", duration, ours, floor, "bare", share=share)
    for kind in ("asgi", "wsgi"):
        added = _at(figures, "middleware", kind)
        yield _row(
            f"The {kind.upper()} middleware, added to a request", duration, added, most=50e-6
        )
    title = f"Event loop lag, {_at(figures, 'loop', 'sessions') or 10_000:,} sessions, p99"
    ours, without = (_at(figures, "loop", key, "p99") for key in ("with", "without"))
    row = _row(title, duration, ours, without, "no SDK")._replace(target="+2 ms")
    if ours is not None:
        added = ours - without
        row = row._replace(ratio=f"{added * 1000:+.2f} ms", holds=added <= 0.002)
    yield row


def _longest(*logs):
    """A script too short for the slow log counts as just short enough."""
    return max([SLOWLOG_SECONDS_MIN, *(seconds for log in logs for seconds in log.values())])


def _daemon(figures):
    sizes, rounds = _at(figures, "cost", "sizes"), _at(figures, "burst", "scripts_by_round")
    steady = sizes and _longest(*(each["scripts"] for each in sizes))
    yield _row("The longest script, when steady", duration, steady, most=0.005)
    yield _row("The longest script, in a burst", duration, rounds and _longest(*rounds), most=0.025)
    yield _row("The idle daemon's CPU", cores, _at(figures, "idle", "cores", "daemon"), most=0.02)
    yield _row("The idle daemon's memory", size, _at(figures, "idle", "bytes"), most=80e6)


def _scale(figures):
    for kind, usual in (("sessions", 1_000_000), ("holders", 10_000)):
        full, tenth = _at(figures, "scale", kind), _at(figures, "scale", f"{kind}_tenth")
        title = f"{_at(full, kind) or usual:,} {kind}"
        wrong = full and sum(
            each["false_verdicts"] + abs(each["sessions"] - each["still_live"])
            for each in (full, tenth)
        )
        yield _row(f"{title}: false verdicts and lost sessions", str, wrong, most=0)
        peak, start = full and max(full["daemon_bytes"]), _at(tenth, "daemon_bytes", 0)
        for words, unit, ours, other, share in (
            ("the daemon's peak memory", size, peak, start, FLAT_GROWTH_MAX),
            ("Redis and daemon CPU", cores, server_cores(full), server_cores(tenth), 10),
            ("Redis memory", size, _at(full, "redis_bytes"), _at(tenth, "redis_bytes"), 10),
        ):
            yield _row(f"{title}: {words}", unit, ours, other, "a tenth", share=share)
        yield _row(f"{title}: to the subscriber, p99", duration, _at(full, "lateness", "p99"))
        yield _row(f"{title}: the simulator's worst delay", duration, _at(full, "latest_beat"))


def _churn(figures):
    churn = figures.get("churn")
    title = f"{_at(churn, 'per_second') or 2_000:,.0f} short sessions a second"
    # The sessions are counted between two moments, each of which may come a turn of the loop late.
    yield _row(
        "Short sessions a second: how far short of those started",
        "{:.1%}".format,
        churn and max(1 - churn["per_second"] / churn["wanted"], 0),
        most=0.01,
    )
    for key, words in (("redis", "Redis's"), ("daemon", "the daemon's"), ("agent", "the agent's")):
        yield _row(f"{title}: {words} CPU", cores, _at(churn, "cores", key))


def _cluster(figures):
    three, one = (_at(figures, "cluster", key) for key in ("three", "one"))
    for words, unit, read in (
        ("the busiest node's CPU", cores, lambda run: max(run["node_cores"])),
        ("the fullest node's memory", size, lambda run: max(run["node_bytes"])),
        ("the daemon's CPU", cores, lambda run: run["daemon_cores"]),
        ("to the subscriber, p99", duration, lambda run: max(n["p99"] for n in run["lateness"])),
    ):
        title = f"Three namespaces on a Cluster: {words}"
        yield _row(title, unit, three and read(three), one and read(one), "one")


def _untargeted(figures):
    yield _row(
        "An operator's abort, if Temporal beats each second, p50",
        duration,
        _at(figures, "operator", "p50"),
        _at(figures, "temporal_cancel", "eager", "p50"),
        "Temporal",
    )
