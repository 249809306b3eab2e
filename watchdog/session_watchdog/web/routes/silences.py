"""Silences: the list, a new one, and the end of one."""

from aiohttp import web

from agents_sdk.wire import derived_id, encode
from agents_sdk.wire.judging import records
from session_watchdog.control.silences import Matchers, add_silence, list_silences, remove_silence
from session_watchdog.util.durations import seconds_in
from session_watchdog.web import inputs
from session_watchdog.web.state import caller, namespace_of

_FIELDS = "services", "reasons", "places", "labels", "for", "comment", "by"


async def listed(request: web.Request) -> web.Response:
    inputs.only(request)
    return web.json_response({"silences": await list_silences(namespace_of(request).namespace)})


async def add(request: web.Request) -> web.Response:
    inputs.only(request)
    current, body = namespace_of(request), await inputs.fields(request, *_FIELDS)
    key = inputs.idempotency_key(request)
    try:
        if body.get("for") is None:
            raise ValueError('`for` is missing. Say how long the silence lasts, as in "1h".')
        silence = await add_silence(
            current.namespace,
            Matchers.parse(body),
            seconds=seconds_in(str(body["for"])),
            by=caller(request).name(records.optional(body, "by", str)),
            comment=records.optional(body, "comment", str) or "",
            id=derived_id(key, encode(body)) if key else None,
        )
    except records.BadRecord as error:
        raise inputs.Refusal(400, f"The body is not a silence: {error}.") from None
    except ValueError as error:
        raise inputs.Refusal(400, str(error)) from None
    current.log_action(request, "silence_added", silence=silence["silenceId"], by=silence["by"])
    return web.json_response(silence)


async def remove(request: web.Request) -> web.Response:
    inputs.only(request)
    current, id = namespace_of(request), request.match_info["id"]
    removed = await remove_silence(current.namespace, id)
    current.log_action(request, "silence_removed", silence=id)
    return web.json_response(removed)
