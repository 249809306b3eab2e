"""Agents' requests for a person, and the answers to them."""

from aiohttp import web

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.control.requests import answer_request, read_request
from session_watchdog.store.questions import questions_page, read_question
from session_watchdog.web import inputs
from session_watchdog.web.routes.replies import reply
from session_watchdog.web.state import caller, namespace_of

CARDS_MAX = 100
SETTLED_MAX = 10


async def listed(request: web.Request) -> web.Response:
    inputs.only(request, "offset", "limit")
    current, window = namespace_of(request), inputs.window(request, 20, CARDS_MAX)
    await current.questions.refresh()
    ids = list(current.questions.rows)
    found = [await read_question(current.namespace, id) for id in ids[window.start : window.stop]]
    settled = await questions_page(current.namespace, settled=True)
    return reply(
        {
            "requests": [each.as_json() for each in found if each and each.state == "pending"],
            "total": len(ids),
            "settled": [each.as_json() for each in settled.items[:SETTLED_MAX]],
            "index": current.questions.as_json(),
        }
    )


async def one(request: web.Request) -> web.Response:
    found = await read_request(namespace_of(request).namespace, request.match_info["id"])
    return reply(found.as_json())


async def answer(request: web.Request) -> web.Response:
    inputs.only(request)
    current, id = namespace_of(request), request.match_info["id"]
    approves = request.match_info["answer"] == "approve"
    by, reason = await inputs.texts(request, "by", "reason")
    by = caller(request).name(by)
    try:
        answered = await answer_request(
            current.namespace, id, approves=approves, by=by, reason=reason
        )
    except BadRecord:
        raise
    except ValueError as error:
        raise inputs.Refusal(400, str(error)) from None
    is_taken, is_repeat, question = answered
    facts = {"request_id": id, "approves": approves, "by": by, "taken": is_taken}
    current.log_action(request, "request_answered", **facts, repeat=is_repeat)
    if not is_taken:
        raise inputs.Refusal(409, f"This answer was not taken. The request {question.standing}.")
    return reply(question.as_json())
