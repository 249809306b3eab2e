"""Incidents as a list, one with its timeline, and a snapshot as a file."""

import heapq
import time
from collections.abc import Callable
from operator import attrgetter

from aiohttp import web

from agents_sdk.wire import Json
from session_watchdog.control.incidents import Detail
from session_watchdog.control.silences import list_silences
from session_watchdog.domain.periods import milliseconds
from session_watchdog.domain.places import place_of, stalled_step, stuck_code
from session_watchdog.store.client import Namespace
from session_watchdog.store.incidents import Incident, read_incident
from session_watchdog.store.sessions import entry_of, read_runs
from session_watchdog.web import inputs
from session_watchdog.web.indexes.incidents import Row
from session_watchdog.web.routes.replies import reply
from session_watchdog.web.state import namespace_of

FILTERS = (
    "q", "session", "state", "outcome", "reason", "service", "place", "peer", "model", "since",
    "until",
)  # fmt: skip
_NO_PROGRESS_REASONS = "no_progress", "process_silent", "loop_blocked", "wait_cycle"


async def matching(request: web.Request) -> list[Row]:
    inputs.only(request, *FILTERS, "offset", "limit")
    index, wanted = namespace_of(request).incidents, inputs.filter_of(request)
    period = inputs.period(request, round(time.time() * 1000))
    await index.refresh()
    # The index may answer from memory, so check Redis: an outage must show as an error.
    await index.namespace.client.exists(index.namespace.keys.meta)
    rows = wanted.select(index.rows.values(), attrgetter)
    return [row for row in rows if period.holds(row.at_ms, row.is_open)] if period else rows


def rank_of(request: web.Request) -> Callable[[Row], tuple[bool, Row]]:
    """The largest goes first: an exact match of the search, then an open one, then the latest."""
    search = inputs.search(request)
    return lambda row: (bool(search.ids) and search.is_exact(row.text), row)


async def listed(request: web.Request) -> web.Response:
    index, window = namespace_of(request).incidents, inputs.window(request)
    rows = await matching(request)
    chosen = heapq.nlargest(window.stop, rows, rank_of(request))[window.start :]
    found = await index.read([row.id for row in chosen])
    items = [each.as_json() for each in found]
    return web.json_response({"incidents": items, "total": len(rows), "index": index.as_json()})


async def one(request: web.Request) -> web.Response:
    """As `show --json`. The id may also be that of a snapshot without an incident."""
    current, id = namespace_of(request), request.match_info["id"]
    incident, snapshot = await read_incident(current.namespace, id), await current.snapshot(id)
    facts = incident.base if incident else snapshot
    if facts is None:
        raise inputs.Refusal(
            404,
            f"There is no incident {id} in namespace {current.namespace.name!r}. It may be in"
            " another, or have made room for later ones.",
        )
    entry = entry_of(str(facts.get("sessionId")), str(facts.get("runId")))
    runs = await read_runs(current.namespace, [entry], {})
    return reply(
        {
            **Detail(id, incident, snapshot).as_json(),
            "stuckCode": snapshot and stuck_code(snapshot),
            "stalledStep": snapshot and stalled_step(snapshot),
            "place": incident and str(place_of(incident.base)),
            "quietMs": incident and _quiet_ms(incident),
            "silence": await _silence_of(current.namespace, incident),
            "run": runs[0].as_json() if runs else None,
        }
    )


async def _silence_of(namespace: Namespace, incident: Incident | None) -> Json | None:
    """The silence that covered the incident, if it is still in force."""
    silences = await list_silences(namespace) if incident and incident.silence_id else []
    return next(
        (it for it in silences if incident and it["silenceId"] == incident.silence_id), None
    )


def _quiet_ms(incident: Incident) -> int | None:
    """The time without progress up to now, if the open incident shows there has been none."""
    before, opened_ms = incident.base["inactiveDurationMs"], milliseconds(incident.time)
    if incident.outcome or incident.base["reason"] not in _NO_PROGRESS_REASONS or before is None:
        return None
    return int(before) + max(round(time.time() * 1000) - opened_ms, 0) if opened_ms else None


async def snapshot(request: web.Request) -> web.Response:
    current, id = namespace_of(request), request.match_info["id"]
    if (found := await current.snapshot(id)) is None:
        raise inputs.Refusal(404, f"No snapshot {id} is in Redis or in this daemon's folder.")
    current.log_action(request, "snapshot_downloaded", snapshot=id)
    response = reply(found, indent=2)
    response.headers["Content-Disposition"] = f'attachment; filename="snapshot-{id}.json"'
    return response
