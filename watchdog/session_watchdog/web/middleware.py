"""Checks each request's origin, size and token, and turns errors into JSON."""

import time
from collections import deque

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.control.problems import NotFound, OutcomeUnknown
from session_watchdog.store.client import REDIS_ERRORS, explain
from session_watchdog.web.access import Access, Role, TooManyGuesses
from session_watchdog.web.inputs import BODY_BYTES_MAX, Refusal
from session_watchdog.web.state import STATE, caller

AT_ONCE_MAX = 64
REFUSALS_LOGGED_A_MINUTE_MAX = 20

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Server": "session-watchdog",
}
_TOO_LARGE = f"The body is larger than {BODY_BYTES_MAX // 1024} KiB, the limit. Shorten it."
_READS = "GET", "HEAD"
_READ_ONLY = "This token may only read. To act, use the one in SESSION_WATCHDOG_HTTP_TOKEN."

log = structlog.get_logger()


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    is_file = isinstance(response, web.FileResponse)
    response.headers["Cache-Control"] = "no-cache" if is_file else "no-store"


def errors_as_json() -> Middleware:
    logged_at = deque[float](maxlen=REFUSALS_LOGGED_A_MINUTE_MAX)

    def may_log() -> bool:
        is_quiet = len(logged_at) != logged_at.maxlen or time.monotonic() - logged_at[0] >= 60
        if is_quiet:
            logged_at.append(time.monotonic())
        return is_quiet

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except Refusal as error:
            status, message = error.status, str(error)
        except NotFound as error:
            status, message = 404, str(error)
        except OutcomeUnknown as error:
            status, message = 503, f"{error} {explain(request.app[STATE].redis, error.cause)}"
        except TooManyGuesses as error:
            status, message = 429, str(error)
        except web.HTTPRequestEntityTooLarge:
            status, message = 413, _TOO_LARGE
        except web.HTTPError as error:
            status, message = error.status, f"{error.reason}: {request.method} {request.path}"
        except BadRecord as error:
            status, message = 422, f"Its record in Redis cannot be read: {error}."
        except REDIS_ERRORS as error:
            status, message = 503, explain(request.app[STATE].redis, error)
        except Exception:
            status, message = 500, "The dashboard failed. The daemon's log has the traceback."
            if may_log():
                log.exception("http_failed", method=request.method, **caller(request)._asdict())
        if status in (401, 403) and may_log():
            log.warning("http_refused", status=status, why=message, **caller(request)._asdict())
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        return web.json_response({"error": message}, status=status, headers=headers)

    return middleware


def checks(access: Access) -> Middleware:
    under_way = 0

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal under_way
        needs_token = request.path.startswith("/api/")
        if (needs_token or request.method == "POST") and _is_cross_site(request):
            raise Refusal(403, "Another site sent this request. Use the dashboard's own page.")
        # By the method, so that an action that is added later is refused too.
        if needs_token and role_of(request, access) == "reader" and request.method not in _READS:
            raise Refusal(403, _READ_ONLY)
        if (request.content_length or 0) > BODY_BYTES_MAX:
            raise Refusal(413, _TOO_LARGE)
        if not needs_token:
            return await handler(request)
        if under_way >= AT_ONCE_MAX:
            raise Refusal(429, f"{AT_ONCE_MAX} requests are under way, the limit. Try again.")
        under_way += 1
        try:
            return await handler(request)
        finally:
            under_way -= 1

    return middleware


def role_of(request: web.Request, access: Access) -> Role:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and (role := access.allows(given.strip())):
        return role
    raise Refusal(401, "The token is missing or wrong. Send `Authorization: Bearer TOKEN`.")


def _is_cross_site(request: web.Request) -> bool:
    """Browsers send `Sec-Fetch-Site` only to loopback and over TLS. Programs send neither."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host
