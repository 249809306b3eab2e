"""Reads and checks a request's parameters and body."""

import asyncio
from collections.abc import Collection
from datetime import UTC
from typing import NamedTuple

from aiohttp import web

from agents_sdk.wire import Json, checked_name
from agents_sdk.wire.judging import records
from session_watchdog.control.filters import Filter
from session_watchdog.control.search import Search
from session_watchdog.domain.periods import Period
from session_watchdog.notify.text import restored
from session_watchdog.store.sessions import STATUSES

BODY_BYTES_MAX = 32 * 1024
BODY_SECONDS_MAX = 10
ROWS_MAX = 1_000
NUMBER_MAX = 10**9
WORDS_MAX = 16

_REPEATABLE = (
    "q",
    "status",
    "state",
    "service",
    "reason",
    "outcome",
    "place",
    "peer",
    "model",
    "run",
)


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Window(NamedTuple):
    start: int
    stop: int


def only(request: web.Request, *names: str) -> None:
    """Refuses other parameters. Ignoring a misspelt `run` would abort every run of a session."""
    known = "namespace", *names
    for name in request.query:
        if name not in known:
            raise Refusal(400, f"{name!r} is not a parameter here. Use: {', '.join(known)}.")
        if name not in _REPEATABLE and len(request.query.getall(name)) > 1:
            raise Refusal(400, f"`{name}` takes one value. Give it once.")


def number(request: web.Request, name: str, default: int, most: int = NUMBER_MAX) -> int:
    given = request.query.get(name) or str(default)
    if not (given.isascii() and given.isdigit() and len(given) < 12 and int(given) <= most):
        raise Refusal(400, f"`{name}` is {given!r}. Give a whole number from 0 to {most}.")
    return int(given)


def window(request: web.Request, rows: int = 100, rows_max: int = ROWS_MAX) -> Window:
    offset = number(request, "offset", 0)
    return Window(offset, offset + number(request, "limit", rows, rows_max))


def filter_of(request: web.Request) -> Filter:
    """Each route first refuses the filters that it does not have, with `only`."""
    return Filter(
        sessions=_values(request, "session"),
        services=_values(request, "service"),
        reasons=_values(request, "reason"),
        statuses=_choices(request, "status", STATUSES),
        states=_choices(request, "state", ("open", "closed")),
        outcomes=_values(request, "outcome"),
        places=_values(request, "place"),
        peers=_values(request, "peer"),
        models=_values(request, "model"),
        words=search(request).words,
    )


def typed(request: web.Request) -> str:
    return restored(" ".join(request.query.getall("q", ()))).strip()


def search(request: web.Request) -> Search:
    found = Search.of(typed(request))
    if len(found.words) > WORDS_MAX:
        raise Refusal(400, f"The search has {len(found.words)} words. Give {WORDS_MAX} at most.")
    return found


def period(request: web.Request, now_ms: int) -> Period:
    try:
        return Period.parse(request.query.get("since"), request.query.get("until"), now_ms, UTC)
    except ValueError as error:
        raise Refusal(400, str(error)) from None


def _values(request: web.Request, name: str) -> set[str]:
    return set(request.query.getall(name, ())) - {""}


def _choices(request: web.Request, name: str, known: Collection[str]) -> set[str]:
    by_lower = {each.lower(): each for each in known}
    for given in (wanted := _values(request, name)):
        if given.lower() not in by_lower:
            raise Refusal(400, f"`{name}` is {given!r}. Use one of: {', '.join(known)}.")
    return {by_lower[each.lower()] for each in wanted}


def session_id(given: str) -> str:
    try:
        return checked_name("session id", given)
    except ValueError as error:
        raise Refusal(400, str(error)) from None


def idempotency_key(request: web.Request) -> str:
    return request.headers.get("Idempotency-Key", "").encode(errors="replace").hex()


async def fields(request: web.Request, *names: str) -> Json:
    """The JSON body. A field with any other name is refused."""
    given = await _body(request)
    for name in given:
        if name not in names:
            mend = f"Use: {', '.join(names)}" if names else "Put parameters in the address"
            raise Refusal(400, f"{name!r} is not a field of the body here. {mend}.")
    return given


async def texts(request: web.Request, *names: str) -> list[str]:
    """These text fields of the JSON body, each empty if left out."""
    given = await fields(request, *names)
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise Refusal(400, f"`{name}` is not text. Send it as a JSON string.")
    return [given.get(name) or "" for name in names]


async def _body(request: web.Request) -> Json:
    try:
        async with asyncio.timeout(BODY_SECONDS_MAX):
            return records.decode(await request.read() or b"{}")
    except (TimeoutError, ConnectionError):
        raise Refusal(408, f"The body did not arrive within {BODY_SECONDS_MAX} s.") from None
    except (records.BadRecord, web.RequestPayloadError):
        raise Refusal(400, "The body is not a JSON object. Send one, or none.") from None
