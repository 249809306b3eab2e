"""The counts and status in the header of every page."""

import time

from aiohttp import web

from agents_sdk.wire import Json
from session_watchdog.control.silences import list_silences
from session_watchdog.store.client import REDIS_ERRORS, explain
from session_watchdog.store.event_log import log_position
from session_watchdog.store.presence import is_observed, is_watched
from session_watchdog.web.access import Access
from session_watchdog.web.middleware import role_of
from session_watchdog.web.state import STATE, NamespaceState, caller, namespace_of


async def read(access: Access, request: web.Request) -> web.Response:
    """It answers without Redis too, so that the page can still name its namespaces."""
    state, current = request.app[STATE], namespace_of(request)
    facts: Json = {
        "namespace": current.namespace.name,
        "namespaces": list(state.namespaces),
        "mayAct": role_of(request, access) == "operator",
        "user": caller(request).user,
    }
    try:
        facts |= await _counts(current)
    except REDIS_ERRORS as error:
        facts["problem"] = explain(state.redis, error)
    return web.json_response(facts | {"nowMs": round(time.time() * 1000)})


async def _counts(current: NamespaceState) -> Json:
    client, keys = current.namespace.client, current.namespace.keys
    await current.questions.refresh()
    position = await log_position(current.namespace)
    # Read the closed ones first, so that a race can only overcount the open ones.
    closed = await client.llen(keys("closed"))
    return {
        "openIncidents": max(await client.zcard(keys("incidents")) - closed, 0),
        "sessions": await client.zcard(keys("sessions")),
        "requests": len(current.questions.rows),
        "silences": len(await list_silences(current.namespace)),
        "unsentAlerts": position.seq - position.sent,
        "observes": await is_observed(current.namespace),
        "watched": await is_watched(current.namespace),
    }
