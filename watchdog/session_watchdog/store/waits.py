"""Reads the wait graph, a page at a time."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from agents_sdk.wire import encode
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord, Holder, Run
from agents_sdk.wire.scripts import Script
from session_watchdog.store.client import Namespace
from session_watchdog.store.leader import BATCH_MAX

_WAITS = Script(__package__, "waits.lua")
_RUNS_A_SESSION_MAX = 1_000

_T = TypeVar("_T")


class Target(NamedTuple):
    """A session that is waited for."""

    has_ended: bool
    live_runs: list[str]


def _pages(items: Iterable[_T]) -> Iterator[list[_T]]:
    rest = iter(items)
    while page := list(itertools.islice(rest, BATCH_MAX)):
        yield page


async def all_waits(namespace: Namespace) -> dict[bytes, bytes]:
    pairs = namespace.client.hscan_iter(namespace.keys("waits"), count=BATCH_MAX)
    return {run_id: raw async for run_id, raw in pairs}


async def targets(namespace: Namespace, session_ids: Collection[str]) -> dict[str, Target]:
    found = {}
    for page in _pages(session_ids):
        replies, _ = await namespace.run(_WAITS, encode({"sessions": page, "runs": []}))
        for session_id, (has_ended, entries) in zip(page, replies, strict=True):
            run_ids = [each.rpartition(b"\xff")[2].decode(errors="replace") for each in entries]
            # Past the bound some runs go unread, and any of them may be running.
            unread = [""] if len(run_ids) > _RUNS_A_SESSION_MAX else []
            found[session_id] = Target(bool(has_ended), run_ids + unread)
    return found


async def runs(namespace: Namespace, run_ids: Collection[str]) -> dict[str, Run]:
    """The runs that still exist, each with its holder's latest clock."""
    found = {}
    for page in _pages(run_ids):
        parts = [run_id.partition("-")[::2] for run_id in page]
        _, replies = await namespace.run(_WAITS, encode({"sessions": [], "runs": parts}))
        for run_id, (holder_id, number), (facts, raw) in zip(page, parts, replies, strict=True):
            with suppress(BadRecord):
                holder = Holder.parse(holder_id, facts[1], facts[2], facts[0])
                found[run_id] = Run.parse(holder, number, records.decode(raw))
    return found
