"""What the frame around every page shows."""

import time

from aiohttp import web

from agents_sdk.wire import Json
from session_watchdog.store.client import REDIS_ERRORS, explain
from session_watchdog.store.log import log_position
from session_watchdog.store.presence import is_watched
from session_watchdog.web.state import SITE, Watched, watched


async def read(request: web.Request) -> web.Response:
    """It answers without Redis too, so that the page can still name its namespaces."""
    site, here = request.app[SITE], watched(request)
    facts: Json = {"namespace": here.namespace.name, "namespaces": list(site.namespaces)}
    try:
        facts |= await _counts(here)
    except REDIS_ERRORS as error:
        facts["problem"] = explain(site.redis, error)
    return web.json_response(facts | {"nowMs": round(time.time() * 1000)})


async def _counts(here: Watched) -> Json:
    client, keys = here.namespace.client, here.namespace.keys
    await here.questions.refresh()
    position = await log_position(here.namespace)
    # In this order, one that closes in between is still counted, never taken off twice.
    closed = await client.llen(keys("closed"))
    return {
        "openIncidents": max(await client.zcard(keys("incidents")) - closed, 0),
        "sessions": await client.zcard(keys("sessions")),
        "requests": len(here.questions.rows),
        "unsentAlerts": position.seq - position.sent,
        "watched": await is_watched(here.namespace),
    }
