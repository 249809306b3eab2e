"""Lists the live sessions, the incidents and the requests for a person, as JSON."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from agents_sdk.wire import Json
from session_watchdog.control.filters import Filter
from session_watchdog.control.problems import Warn, ignore, warn_skipped
from session_watchdog.domain.periods import Period, milliseconds
from session_watchdog.store.client import Namespace
from session_watchdog.store.incidents import incident_pages, read_incidents
from session_watchdog.store.pages import Page
from session_watchdog.store.questions import question_pages
from session_watchdog.store.sessions import session_pages


async def _matching(
    sources: Iterable[AsyncIterator[Page[Any]]], wanted: Filter, warn: Warn
) -> list[Json]:
    found, skipped = [], []
    for pages in sources:
        async for page in pages:
            skipped += page.skipped
            found += wanted.select(each.as_json() for each in page.items)
    warn_skipped(skipped, warn)
    return found


async def list_sessions(namespace: Namespace, wanted: Filter, warn: Warn) -> list[Json]:
    """One item for each live run."""
    ids: Iterable[str | None] = wanted.sessions or [None]
    runs = await _matching((session_pages(namespace, session_id=id) for id in ids), wanted, warn)
    incidents = await read_incidents(namespace, [id for r in runs if (id := r["incidentId"])])
    spared = {each.id for each in incidents if each.base["wouldAbort"]}
    for each in runs:
        each["wouldAbort"] = each["incidentId"] in spared
    if not any(map(may_be_asking, runs)):
        return runs
    left = time_to_answer(await _matching([question_pages(namespace)], Filter(), ignore))
    return [cap_time_left(each, left.get(each["runId"])) for each in runs]


async def list_incidents(
    namespace: Namespace, wanted: Filter, period: Period, warn: Warn
) -> list[Json]:
    """The latest first."""
    found = await _matching([incident_pages(namespace)], wanted, warn)
    return [it for it in found if period.holds(milliseconds(it["time"]), it["state"] == "open")]


async def list_requests(namespace: Namespace, wanted: Filter, warn: Warn) -> list[Json]:
    """The pending ones oldest first, then the settled ones latest first."""
    kinds = [False] if set(wanted.states) == {"pending"} else [False, True]
    found = await _matching((question_pages(namespace, settled=k) for k in kinds), wanted, warn)
    # One that is answered during the reading is in both lists.
    return list({each["requestId"]: each for each in found}.values())


def time_to_answer(requests: Iterable[Json]) -> dict[str, int]:
    """For each run that waits for an answer, the milliseconds until its first request expires."""
    found: dict[str, int] = {}
    for each in requests:
        run_id, left_ms = each["runId"], each["leftMs"]
        if left_ms is not None and left_ms < found.get(run_id, left_ms + 1):
            found[run_id] = left_ms
    return found


def may_be_asking(run: Json) -> bool:
    return bool(run["status"] == "WAITING" or run["phase"] == "BLOCKED_WAITING")


def cap_time_left(run: Json, left_ms: int | None) -> Json:
    """Shows no more time left than the run's request has. Its lease is longer than the request,
    so that an unanswered request expires before the run would be aborted."""
    if left_ms is None or run["timeLeftMs"] is None or not may_be_asking(run):
        return run
    return run | {"timeLeftMs": min(left_ms, run["timeLeftMs"])}
