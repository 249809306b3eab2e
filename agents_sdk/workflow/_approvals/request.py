"""One question, one wait for its answer, and the answer. Plain state, with no I/O."""

import functools
import hashlib
import json
import math
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from agents_sdk._keeper.measuring.leases import identity
from agents_sdk._model.run import Run
from agents_sdk._snapshot.masking import masked, shown_name
from agents_sdk._snapshot.notes import masked_whole
from agents_sdk.wire import checked_name, encode
from agents_sdk.workflow._checkpoints.stage_rows import unique_keys

QUESTION_BYTES_MAX = 4_096
DETAILS_CHARACTERS_MAX = 65_536
DETAILS_DEPTH_MAX = 32

_CLOSING_SECONDS_MAX = 0.25
# The watch clock moves in ticks, so Redis may close a request a little before the agent would.
_EARLY_SECONDS_MAX = 1.0
_RECHECK_SECONDS_MIN = 1.0
_RECHECKS_A_SECOND_MAX = 100
_MISS_KEPT_SECONDS = 600.0

_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)


@dataclass(frozen=True)
class Answer:
    """True only if a person approved in time. `by` and `reason` are theirs."""

    outcome: Literal["approved", "denied", "expired"]
    request_id: str
    by: str | None = None
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.outcome == "approved"


@dataclass(frozen=True)
class Question:
    key: str
    text: str
    details: str
    """As JSON: a copy, so that what is shown cannot differ from what was digested."""
    digest: str
    """Of the unmasked text and details, since two that look alike when masked may differ."""

    @classmethod
    def checked(cls, key: str, text: str, details: object) -> Self:
        checked_name("request's key", key)
        checked_name("question", text, QUESTION_BYTES_MAX)
        try:
            as_json = _bounded_json(details)
            copy = json.loads(as_json, object_pairs_hook=unique_keys)
            ordered = json.dumps([text, copy], sort_keys=True)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"The details of request {key!r} cannot be shown to a person: {error}. Nobody was"
                " asked. Pass dicts, lists, text, numbers or booleans, and link to what is large."
            ) from None
        return cls(key, text, as_json, hashlib.sha256(ordered.encode()).hexdigest()[:32])


def _bounded_json(details: object) -> str:
    """Too much is refused and never cut: a person must see all that they approve."""
    parts, size = [], 0
    with suppress(RecursionError):
        for part in _ENCODER.iterencode(details):
            parts.append(part)
            if (size := size + len(part)) > DETAILS_CHARACTERS_MAX:
                raise ValueError(f"they take over {DETAILS_CHARACTERS_MAX} characters of JSON")
        if _depth(details) <= DETAILS_DEPTH_MAX:
            return "".join(parts)
    raise ValueError(f"they are nested over {DETAILS_DEPTH_MAX} deep")


def _depth(value: object) -> int:
    if not isinstance(value, dict | list | tuple):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


class Request:
    """An answer counts only if it is heard before `deadline`, on the agent's monotonic clock.

    The waiter and the transport race through `answer`, and the first to set it stands.
    """

    def __init__(self, id: str, run: Run, question: Question, timeout: float) -> None:
        self.id = id
        self.answer: Future[Answer] = Future()
        self.deadline = run.clock() + timeout
        self.is_filed = False
        self.is_over = False
        """Whether Redis has no more to hear or to tell."""
        # Redis stops taking answers a little sooner, so that each one it takes is heard in time.
        self._closes_at = self.deadline - min(timeout / 10, _CLOSING_SECONDS_MAX)
        self._is_left = False
        self._question = question
        self._number = str(run.number)
        report = {"kind": "request", "id": id, "run": run.number, "session": identity(run)}
        self._report = encode({**report, "key": shown_name(question.key)})

    @functools.cached_property
    def _body(self) -> str:
        """Masking is slow, so it is left to the transport's thread."""
        details = masked_whole(json.loads(self._question.details))
        return encode({"question": masked(self._question.text), "details": details})

    def give_up(self) -> None:
        self._settle(Answer("expired", self.id))

    def leave(self) -> None:
        """The waiter goes. If that is before its time, the request stays for a later run."""
        self._is_left = self.answer.cancel()

    def is_wanted(self, now: float) -> bool:
        return not (self.is_over or self._is_left) and now < self.deadline + _MISS_KEPT_SECONDS

    def item(self, now: float) -> list[object]:
        """What to tell ask.lua."""
        if now >= self.deadline:
            return ["missed", self.id, self._number]
        left = max(self._closes_at - now, 0)
        left_ms = None if left == math.inf else math.ceil(left * 1000)
        if self.is_filed:
            return ["check", self.id, left_ms]
        return ["file", self.id, left_ms, self._number, self._report, self._body]

    def hear(self, item: list[object], reply: list[bytes | None], now: float, crowd: int) -> float:
        """Returns when it is next due. `now` was read after the reply, and `crowd` is how many
        requests the transport has."""
        state, by, reason = (
            each.decode(errors="replace") if each else None for each in [*reply, None, None][:3]
        )
        self.is_filed = state != "missing"
        if item[0] == "missed":
            self.is_over = True
        elif state in ("approved", "denied"):
            answer = Answer("approved" if state == "approved" else "denied", self.id, by, reason)
            self.is_over = now < self.deadline and self._settle(answer)
        elif state == "expired":
            self.is_over = True
            if self.deadline - now > _EARLY_SECONDS_MAX:
                self.give_up()
        elif state == "full":
            self.is_over = True
            with suppress(InvalidStateError):
                self.answer.set_exception(RuntimeError(_FULL))
        elif state != "missing":
            pause = max(_RECHECK_SECONDS_MIN, crowd / _RECHECKS_A_SECOND_MAX)
            end = self.deadline if item[2] == 0 else self._closes_at
            return min(now + pause, end)
        return -math.inf

    def _settle(self, answer: Answer) -> bool:
        try:
            self.answer.set_result(answer)
        except InvalidStateError:
            return False
        return True


_FULL = (
    "Redis holds as many pending requests as a namespace may, so nobody was asked. Answer or deny"
    " some: `session-watchdog requests` lists them."
)
