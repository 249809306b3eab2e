"""An operator's abort or snapshot. The response waits for the outcome."""

from aiohttp import web

from session_watchdog.control import orders
from session_watchdog.store.orders import Action
from session_watchdog.web import inputs
from session_watchdog.web.routes.replies import reply
from session_watchdog.web.state import STATE, caller, namespace_of

# Under the minute after which proxies tend to give up.
WAIT_SECONDS = 45
WAIT_SECONDS_MAX = 600


async def order(request: web.Request) -> web.Response:
    named = request.match_info.get("id")
    inputs.only(request, "run", "timeout", *(() if named else ("session",)))
    await inputs.texts(request)
    state, current = request.app[STATE], namespace_of(request)
    action: Action = "abort" if request.match_info["action"] == "abort" else "snapshot"
    session = inputs.session_id(named or request.query.get("session", ""))
    runs = set(request.query.getall("run", ()))
    key = inputs.idempotency_key(request)
    timeout = inputs.number(request, "timeout", WAIT_SECONDS, WAIT_SECONDS_MAX)
    by = caller(request).name()
    current.log_action(
        request, f"{action}_requested", session=session, run=", ".join(sorted(runs)) or None
    )
    wanted = await orders.prepare(current.namespace, action, session, runs, by, key=key)
    results = await orders.execute(current.namespace, wanted, timeout, state.stopping)
    for each in results:
        facts = {"session": session, "run": each["runId"], "result": each["result"]}
        current.log_action(request, f"{action}_finished", **facts)
    response = reply({"results": results})
    response.set_status(200 if all(map(orders.succeeded, results)) else 409)
    return response
