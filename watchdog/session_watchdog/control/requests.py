"""Reads or answers one of the agents' requests for a person."""

from session_watchdog.control.problems import NotFound
from session_watchdog.store.client import Namespace
from session_watchdog.store.questions import Answered, Question, answer_question, read_question


async def read_request(namespace: Namespace, id: str, *, quote_id: bool = False) -> Question:
    """`quote_id` is for the error, when the id was typed and so may hold anything."""
    if (found := await read_question(namespace, id)) is None:
        raise _not_found(namespace, repr(id) if quote_id else id)
    return found


async def answer_request(
    namespace: Namespace, id: str, *, approves: bool, by: str, reason: str, quote_id: bool = False
) -> Answered:
    """Raises as `answer_question` does, or `NotFound`."""
    found = await answer_question(namespace, id, approves=approves, by=by, reason=reason)
    if found is None:
        raise _not_found(namespace, repr(id) if quote_id else id)
    return found


def _not_found(namespace: Namespace, id: str) -> NotFound:
    return NotFound(
        f"There is no request {id} in namespace {namespace.name!r}.",
        "`session-watchdog requests` lists the pending ones. Give the whole id.",
    )
