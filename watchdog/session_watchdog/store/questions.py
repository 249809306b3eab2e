"""Agents' requests for a person: listing them, reading one, and answering one."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from agents_sdk.wire import PROTOCOL_VERSION, Json, checked_name
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord, Holder, Run
from session_watchdog.domain import events
from session_watchdog.store.client import Namespace
from session_watchdog.store.pages import (
    NO_TOKEN,
    PAGE_MAX,
    Page,
    Skipped,
    all_pages,
    operator_script,
)

REASON_BYTES_MAX = 4_096

_QUESTIONS = operator_script("questions")


@dataclass(frozen=True)
class Question:
    """One request for a person, and its state. The agent has masked its text."""

    id: str
    run: Run
    """The latest run that asked."""
    key: str
    text: str
    details: object
    state: str
    """`pending`, `approved`, `denied` or `expired`."""
    is_live: bool
    left_ms: int | None
    asked_at: str | None
    by: str | None
    reason: str | None
    answered_at: str | None

    @property
    def standing(self) -> str:
        """Its state in words, to follow "The request"."""
        if self.state == "pending":
            return "is waiting for an answer"
        if self.state == "expired":
            late = f"; the answer of {self.by} did not reach the agent in time" if self.by else ""
            return f"has expired, which is no approval{late}"
        why = f": {self.reason}" if self.reason else ""
        return f"was {self.state} by {self.by} at {self.answered_at}{why}"

    def as_json(self) -> Json:
        return {
            "requestId": self.id,
            "state": self.state,
            "key": self.key,
            "question": self.text,
            "details": self.details,
            **self.run.identity(),
            "live": self.is_live,
            "askedAt": self.asked_at,
            "leftMs": self.left_ms,
            "by": self.by,
            "reason": self.reason,
            "answeredAt": self.answered_at,
        }


class Answered(NamedTuple):
    is_taken: bool
    """False if another answer stands, or the time had run out."""
    is_repeat: bool
    """The same person had given this answer already. Their first reason stands."""
    question: Question


def _parsed(id: bytes, flat: list[bytes], left_ms: int | None, is_live: int) -> Question:
    fields = dict(zip(flat[::2], flat[1::2], strict=True))
    if (version := records.integer(fields.get(b"v"), "v")) != PROTOCOL_VERSION:
        raise BadRecord(f"it is in protocol version {version}; upgrade this command")
    report, body = (records.decode(fields.get(name)) for name in (b"report", b"body"))
    holder = Holder.parse(fields.get(b"holder", b""), fields.get(b"about"))
    outcome, by, reason = (
        fields.get(name, b"").decode(errors="replace") for name in (b"outcome", b"by", b"reason")
    )
    state = outcome or ("expired" if left_ms == 0 else "pending")
    return Question(
        records.token(id, "request"),
        Run.parse(holder, fields.get(b"run", b""), records.required(report, "session", dict)),
        records.required(report, "key", str),
        records.required(body, "question", str),
        body.get("details"),
        state,
        bool(is_live),
        left_ms if state == "pending" else None,
        _time(fields.get(b"askedAt")),
        by or None,
        reason or None,
        _time(fields.get(b"answeredAt")),
    )


def _time(raw: bytes | None) -> str | None:
    try:
        return events.timestamp(datetime.fromtimestamp(int(raw or b"") / 1000, UTC))
    except (ValueError, OverflowError, OSError):
        return None


def question_pages(namespace: Namespace, *, settled: bool = False) -> AsyncIterator[Page[Question]]:
    return all_pages(lambda cursor: questions_page(namespace, cursor, settled=settled))


async def questions_page(
    namespace: Namespace, cursor: bytes | None = None, *, settled: bool = False
) -> Page[Question]:
    """The pending requests, oldest first, or the settled ones, latest first.

    A request whose agent is gone may be listed as pending after it has expired, so check
    `state`.
    """
    which = "settled" if settled else "pending"
    has_more, last, rows = await _run(namespace, "page", which, cursor or b"", PAGE_MAX)
    page: Page[Question] = Page([], [], last if has_more else None)
    for row in rows:
        try:
            page.items.append(_parsed(*row))
        except BadRecord as error:
            page.skipped.append(Skipped(f"request {row[0].decode(errors='replace')}", str(error)))
    return page


async def read_question(namespace: Namespace, id: str) -> Question | None:
    """Raises `BadRecord` if it is corrupt."""
    row = await _run(namespace, "read", id) if id.isascii() and id.isalnum() else None
    return _parsed(*row) if row else None


async def answer_question(
    namespace: Namespace, id: str, *, approves: bool, by: str, reason: str = ""
) -> Answered | None:
    """None if there is no such request. Raises `ValueError` for a bad `by` or `reason`, and its
    subclass `BadRecord` for a corrupt request, which nobody can have read and so cannot answer."""
    checked_name("name of who answers", by)
    if reason != "":
        checked_name("reason", reason, REASON_BYTES_MAX)
    if await read_question(namespace, id) is None:
        return None
    outcome = "approved" if approves else "denied"
    is_taken, row = await _run(namespace, "answer", id, outcome, by, reason)
    if not row:
        return None
    question = _parsed(*row)
    is_repeat = not is_taken and (question.state, question.by) == (outcome, by)
    return Answered(bool(is_taken) or is_repeat, is_repeat, question)


async def _run(namespace: Namespace, *arguments: str | bytes | int) -> Any:
    return await namespace.run(_QUESTIONS, NO_TOKEN, *arguments)
