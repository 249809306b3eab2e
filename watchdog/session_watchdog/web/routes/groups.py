"""Incidents by the place where they stuck, and over time."""

import heapq
import time
from collections import Counter, defaultdict

from aiohttp import web

from agents_sdk.wire import Json
from session_watchdog.domain.places import short_names
from session_watchdog.web import inputs
from session_watchdog.web.indexes.incidents import Row
from session_watchdog.web.routes.incidents import matching
from session_watchdog.web.state import NamespaceState, namespace_of

GROUPS_MAX = 50
_MEMBERS_MAX = 3
_NAMES_MAX = 200
_SERIES_MAX = 5
_BARS = 60
_STEPS_SECONDS = 10, 30, 60, 120, 300, 600, 1800, 3600, 21_600, 86_400, 604_800


async def listed(request: web.Request) -> web.Response:
    current, window = namespace_of(request), inputs.window(request, 20, GROUPS_MAX)
    rows = await matching(request)
    by_place = defaultdict(list)
    for row in rows:
        by_place[row.place].append(row)
    chosen = heapq.nlargest(window.stop, by_place.values(), key=max)[window.start :]
    largest = heapq.nlargest(_SERIES_MAX, by_place, key=lambda name: len(by_place[name]))
    everything = current.incidents.rows.values()
    # Among all incidents, so that a filter or a page does not change a name.
    names = {str(p): name for p, name in short_names(row.where for row in everything).items()}
    bars = plot(rows, sorted(largest), round(time.time() * 1000))
    return web.json_response(
        {
            "plot": bars | {"names": [names[each] for each in bars["places"]]},
            "services": dict(Counter(row.service for row in everything).most_common(_NAMES_MAX)),
            "reasons": dict(Counter(row.reason for row in everything).most_common(_NAMES_MAX)),
            "total": len(by_place),
            "incidents": len(rows),
            "open": sum(row.is_open for row in rows),
            "groups": [
                await _group(current, members, names[members[0].place]) for members in chosen
            ],
            "index": current.incidents.as_json(),
        }
    )


async def _group(current: NamespaceState, members: list[Row], name: str) -> Json:
    latest = heapq.nlargest(_MEMBERS_MAX, members)
    return {
        "place": latest[0].place,
        "name": name,
        "stuckAt": latest[0].stuck_at,
        "line": await current.stuck_line([row.id for row in latest]),
        "count": len(members),
        "standings": Counter(row.standing for row in members),
        "reasons": dict(Counter(row.reason for row in members).most_common(_NAMES_MAX)),
        "services": dict(Counter(row.service for row in members).most_common(_NAMES_MAX)),
        "firstAtMs": min(row.at_ms for row in members),
        "latest": [
            {
                "incidentId": row.id,
                "sessionId": row.session_id,
                "atMs": row.at_ms,
                "standing": row.standing,
            }
            for row in latest
        ],
    }


def plot(rows: list[Row], places: list[str], now_ms: int) -> Json:
    """Bars from the first incident until now. Each counts `places` in order, and then the rest."""
    first_ms = min((row.at_ms for row in rows if row.at_ms), default=now_ms)
    steps_ms = [seconds * 1000 for seconds in _STEPS_SECONDS]
    step_ms = next((ms for ms in steps_ms if now_ms - first_ms <= ms * (_BARS - 1)), steps_ms[-1])
    start_ms = (now_ms // step_ms - (_BARS - 1)) * step_ms
    series = {name: number for number, name in enumerate(places)}
    bars = [[0] * (len(places) + 1) for _ in range(_BARS)]
    for row in rows:
        bar = min(max((row.at_ms - start_ms) // step_ms, 0), _BARS - 1)
        bars[bar][series.get(row.place, -1)] += 1
    return {"startMs": start_ms, "stepMs": step_ms, "places": places, "bars": bars}
