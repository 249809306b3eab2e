"""Every route, and the three that need no token."""

from functools import partial
from pathlib import Path

import structlog
from aiohttp import web

from session_watchdog.web import inputs, middleware
from session_watchdog.web.access import Access
from session_watchdog.web.link import DaemonLink
from session_watchdog.web.routes import (
    actions,
    exact,
    groups,
    incidents,
    overview,
    questions,
    sessions,
    silences,
)
from session_watchdog.web.state import STATE, AppState, caller

_STATIC = Path(__file__).parent / "static"
_ID = "{id:[0-9A-Za-z]{1,64}}"

log = structlog.get_logger()


def make_app(state: AppState, access: Access, link: DaemonLink) -> web.Application:
    app = web.Application(
        middlewares=[middleware.errors_as_json(), middleware.checks(access)],
        client_max_size=inputs.BODY_BYTES_MAX,
    )
    app[STATE] = state
    app.on_response_prepare.append(middleware.add_headers)

    async def health(_: web.Request) -> web.Response:
        return await link.ask("health")

    async def liveness(_: web.Request) -> web.Response:
        return await link.ask("liveness")

    async def metrics(_: web.Request) -> web.Response:
        return await link.ask("metrics")

    routes = (
        web.get("/", _page),
        web.static("/static", _STATIC),
        web.get("/healthz", health),
        web.get("/livez", liveness),
        web.get("/metrics", metrics),
        web.post("/sign-in", partial(_sign_in, access)),
        web.get("/api/sessions", sessions.listed),
        web.post(r"/api/sessions/{id:[\s\S]+}/{action:abort|snapshot}", actions.order),
        # No URL's path can hold the ids `.` and `..`, and some proxies decode a slash.
        web.post("/api/{action:abort|snapshot}", actions.order),
        web.get("/api/incidents", incidents.listed),
        web.get(f"/api/incidents/{_ID}", incidents.one),
        web.get(f"/api/snapshots/{_ID}", incidents.snapshot),
        web.get("/api/requests", questions.listed),
        web.get(f"/api/requests/{_ID}", questions.one),
        web.post(f"/api/requests/{_ID}/{{answer:approve|deny}}", questions.answer),
        web.get("/api/silences", silences.listed),
        web.post("/api/silences", silences.add),
        web.delete(f"/api/silences/{_ID}", silences.remove),
        # These are shaped for the page, and change with it.
        web.get("/api/page/overview", partial(overview.read, access)),
        web.get("/api/page/groups", groups.listed),
        web.get("/api/page/exact", exact.read),
    )
    app.add_routes(routes)
    return app


async def _page(_: web.Request) -> web.FileResponse:
    """The page holds no data and has the sign-in form, so it needs no token."""
    return web.FileResponse(_STATIC / "index.html")


async def _sign_in(access: Access, request: web.Request) -> web.Response:
    (token,) = await inputs.texts(request, "token")
    key = access.sign_in(token.strip())
    if key is None:
        raise inputs.Refusal(401, "That is not this daemon's token.")
    log.info("signed_in", **caller(request)._asdict())
    return web.json_response({"key": key})
