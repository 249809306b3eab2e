"""Incidents by the line or the provider that they stuck on, and over time."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from aiohttp import web

from agents_sdk.wire import Json
from session_watchdog.domain.periods import BARS, Axis
from session_watchdog.domain.places import common_providers, short_names
from session_watchdog.web import inputs
from session_watchdog.web.indexes.incidents import Row
from session_watchdog.web.routes.incidents import matching, rank_of
from session_watchdog.web.state import NamespaceState, namespace_of

GROUPS_MAX = 50
_MEMBERS_MAX = 3
_NAMES_MAX = 200
_SERIES_MAX = 5


class _Problem(NamedTuple):
    """What a group's incidents share, as the filter that lists them."""

    filter: str
    value: str


async def listed(request: web.Request) -> web.Response:
    current, window = namespace_of(request), inputs.window(request, 20, GROUPS_MAX)
    rows, rank, now_ms = await matching(request), rank_of(request), round(time.time() * 1000)
    groups = _grouped(rows)
    chosen = heapq.nlargest(window.stop, groups, lambda each: max(map(rank, groups[each])))
    everything = current.incidents.rows.values()
    # Among all incidents, so that a filter or a page does not change a name.
    names = {str(p): name for p, name in short_names(row.where for row in everything).items()}
    series = sorted(heapq.nlargest(_SERIES_MAX, groups, key=lambda each: len(groups[each])))
    axis = Axis.over((row.at_ms for row in rows), inputs.period(request, now_ms), now_ms)
    plot = {
        "startMs": axis.start_ms,
        "stepMs": axis.step_ms,
        "names": [names.get(each.value, each.value) for each in series],
        "bars": _bars(groups, series, axis),
    }
    return web.json_response(
        {
            "plot": plot,
            "services": _counted(row.service for row in everything),
            "reasons": _counted(row.reason for row in everything),
            "outcomes": _counted(row.outcome for row in everything),
            "standings": Counter(row.standing for row in rows),
            "total": len(groups),
            "incidents": len(rows),
            "open": sum(row.is_open for row in rows),
            "groups": [
                await _group(current, each, groups[each], names, rank)
                | {"series": series.index(each) if each in series else None}
                # A filter also finds those of its incidents that are in another group.
                | {"all": sum(getattr(row, each.filter) == each.value for row in rows)}
                for each in chosen[window.start :]
            ],
            "index": current.incidents.as_json(),
        }
    )


def _grouped(rows: list[Row]) -> dict[_Problem, list[Row]]:
    providers = common_providers({(row.place, row.peer, row.model) for row in rows})
    groups = defaultdict(list)
    for row in rows:
        if (provider := row.peer or row.model) in providers:
            groups["peer" if row.peer else "model", provider].append(row)
        else:
            groups["place", row.place].append(row)
    return {_Problem(*key): members for key, members in groups.items()}


async def _group(
    current: NamespaceState,
    problem: _Problem,
    members: list[Row],
    names: dict[str, str],
    rank: Callable[[Row], tuple[bool, Row]],
) -> Json:
    latest, is_place = heapq.nlargest(_MEMBERS_MAX, members, rank), problem.filter == "place"
    return {
        problem.filter: problem.value,
        "name": names[problem.value] if is_place else problem.value,
        "stuckAt": latest[0].stuck_at,
        "line": await current.stuck_line([row.id for row in latest]) if is_place else None,
        "count": len(members),
        "wouldAbort": sum(row.would_abort for row in members),
        "silenced": sum(row.is_silenced for row in members),
        "standings": Counter(row.standing for row in members),
        "places": _counted(names[row.place] for row in members),
        "peers": _counted(row.peer for row in members),
        "models": _counted(row.model for row in members),
        "reasons": _counted(row.reason for row in members),
        "services": _counted(row.service for row in members),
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


def _counted(names: Iterable[str | None]) -> dict[str, int]:
    return dict(Counter(filter(None, names)).most_common(_NAMES_MAX))


def _bars(groups: dict[_Problem, list[Row]], series: list[_Problem], axis: Axis) -> list[list[int]]:
    """Each bar counts the `series` in order, and then the rest."""
    bars = [[0] * (len(series) + 1) for _ in range(BARS)]
    for problem, members in groups.items():
        number = series.index(problem) if problem in series else -1
        for row in members:
            if (bar := axis.bar_of(row.at_ms)) is not None:
                bars[bar][number] += 1
    return bars
