"""The live sessions. The index chooses the rows, and each is then read as it is now."""

import heapq
from collections import Counter
from operator import attrgetter

from aiohttp import web

from agents_sdk.wire import Json
from session_watchdog.control.filters import Filter
from session_watchdog.control.lists import cap_time_left, may_be_asking
from session_watchdog.store.sessions import STATUSES, LiveRun, entry_of
from session_watchdog.web import inputs
from session_watchdog.web.indexes.index import PAGE_ROWS
from session_watchdog.web.state import NamespaceState, namespace_of

SERVICES_MAX = 200
_ROUNDS_MAX = 3


async def listed(request: web.Request) -> web.Response:
    inputs.only(request, "q", "session", "status", "service", "offset", "limit")
    current, wanted, window = (
        namespace_of(request),
        inputs.filter_of(request),
        inputs.window(request),
    )
    by_status = Filter(statuses=wanted.statuses)
    index = current.sessions
    await index.refresh()
    search = inputs.search(request)
    await _read_ahead(current, request.query.get("session") or inputs.typed(request))
    # In a large namespace some of the chosen may have ended or moved on since the sweep.
    for _ in range(_ROUNDS_MAX):
        # One filter at a time, since each count leaves out its own filter.
        found = Filter(wanted.sessions, words=wanted.words).select(index.rows.values(), attrgetter)
        services = Counter(row.service for row in found)
        found = Filter(services=wanted.services).select(found, attrgetter)
        statuses = Counter(row.status for row in found)
        found = by_status.select(found, attrgetter)
        found.sort()
        if search.ids:
            found.sort(key=lambda row: not search.is_exact(row.text))
        chosen = found[window.start : window.stop]
        runs = await index.read([row.entry for row in chosen])
        if [each.status for each in runs] == [row.status for row in chosen]:
            break
    items = by_status.select(_as_json(current, each) for each in runs)
    if any(map(may_be_asking, items)):
        await current.questions.refresh()
    return web.json_response(
        {
            "sessions": [
                cap_time_left(each, current.questions.left_ms(each["runId"])) for each in items
            ],
            "total": len(found),
            "statuses": {name: statuses[name] for name in STATUSES},
            "services": dict(services.most_common(SERVICES_MAX)),
            "index": index.as_json(),
        }
    )


def _as_json(current: NamespaceState, run: LiveRun) -> Json:
    """In a wait cycle or during an abort, `stuckAt` is known only to the run's incident."""
    incident = current.incidents.rows.get(run.incident_id or "")
    return run.as_json() | {
        "stuckAt": run.run.stuck_at or (incident and incident.stuck_at),
        "wouldAbort": bool(incident and incident.would_abort),
    }


async def _read_ahead(current: NamespaceState, sought: str) -> None:
    """Reads the sessions that have just hung or match the search now, ahead of the sweep."""
    await current.sessions.read_starting(sought)
    await current.incidents.refresh(wait_seconds=0.05)
    latest = heapq.nlargest(
        PAGE_ROWS, (row for row in current.incidents.rows.values() if row.is_open)
    )
    await current.sessions.read([entry_of(row.session_id, row.run_id) for row in latest])
