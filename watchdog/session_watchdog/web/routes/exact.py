"""Whatever has the very id that was searched for: of any kind and age, and under no filter."""

import heapq
from contextlib import suppress

from aiohttp import web

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.store.questions import read_question
from session_watchdog.web import inputs
from session_watchdog.web.routes.replies import reply
from session_watchdog.web.state import NamespaceState, namespace_of

_EACH_MAX = 3
_WAIT_SECONDS = 0.1


async def read(request: web.Request) -> web.Response:
    inputs.only(request, "q")
    current, search = namespace_of(request), inputs.search(request)
    await current.incidents.refresh()
    await current.sessions.refresh(_WAIT_SECONDS)
    await current.sessions.read_starting(inputs.typed(request))
    incidents = [row for row in current.incidents.rows.values() if search.is_exact(row.text)]
    sessions = [row for row in current.sessions.rows.values() if search.is_exact(row.text)]
    latest = await current.incidents.read([row.id for row in heapq.nlargest(_EACH_MAX, incidents)])
    runs = await current.sessions.read([row.entry for row in heapq.nsmallest(_EACH_MAX, sessions)])
    found: Json = {
        "incidents": [each.as_json() for each in latest],
        "sessions": [each.as_json() for each in runs],
    }
    with suppress(BadRecord, IndexError):
        found |= await _unindexed(current, records.token(search.ids[-1], "id"))
    return reply(found)


async def _unindexed(current: NamespaceState, id: str) -> Json:
    """A request, or a snapshot that belongs to no incident."""
    if question := await read_question(current.namespace, id):
        return {"request": question.as_json()}
    if id not in current.incidents.rows and (snapshot := await current.snapshot(id)):
        return {"snapshot": {"id": id, **{n: snapshot.get(n) for n in ("sessionId", "time")}}}
    return {}
