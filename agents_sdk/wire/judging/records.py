"""What agents write to Redis, decoded. Any client may have written it, so all is checked."""

import hashlib
import itertools
import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agents_sdk.wire import PROTOCOL_VERSION, Json, cut, run_id

RECORD_BYTES_MAX = 1 << 20
TEXT_MAX = 16_384
NAME_MAX = 320
LABELS_MAX = 32
UNMET_MAX = 64
_INTEGER_MAX = 1 << 53

_T = TypeVar("_T")


class BadRecord(ValueError):
    """A record is corrupt, or in a version that this release does not know."""


def decode(raw: bytes | str | None) -> Json:
    if raw is None or len(raw) > RECORD_BYTES_MAX:
        raise BadRecord("it is missing" if raw is None else f"it is over {RECORD_BYTES_MAX} bytes")
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"it is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise BadRecord("it is not a JSON object")
    return document


def digest(raw: bytes | None) -> str:
    """Lets a script check that a record is unchanged, without being sent it again."""
    return hashlib.sha1(raw or b"", usedforsecurity=False).hexdigest()


def checked(value: Any, kind: type[_T], name: str) -> _T:
    if type(value) is not kind:
        raise BadRecord(f"`{name}` is {type(value).__name__}, not {kind.__name__}")
    if isinstance(value, int) and abs(value) > _INTEGER_MAX:
        raise BadRecord(f"`{name}` is out of range")
    if isinstance(value, str) and (len(value) > TEXT_MAX or not value.isascii()):
        return cut(value, TEXT_MAX).encode(errors="replace").decode()  # type: ignore[return-value]
    return value


def required(document: Json, name: str, kind: type[_T]) -> _T:
    return checked(document.get(name), kind, name)


def optional(document: Json, name: str, kind: type[_T]) -> _T | None:
    value = document.get(name)
    return None if value is None else checked(value, kind, name)


def _name(document: Json, name: str) -> str | None:
    """A text field, cut short because it goes into every event or into a topic."""
    text = optional(document, name, str)
    return text and cut(text, NAME_MAX)


def _names(document: Json, name: str, most: int) -> tuple[str, ...]:
    listed = optional(document, name, list) or []
    return tuple(cut(checked(item, str, name), NAME_MAX) for item in listed[:most])


def each(document: Json, name: str, kind: type[_T]) -> list[_T]:
    return [checked(item, kind, name) for item in optional(document, name, list) or ()]


def integer(raw: bytes | None, name: str) -> int:
    try:
        return checked(int(float(raw or 0)), int, name)
    except (ValueError, OverflowError):
        raise BadRecord(f"`{name}` is not a number") from None


def token(raw: bytes | str, name: str) -> str:
    """An id that goes into keys and file names, so it may hold nothing but letters and digits."""
    text = raw if isinstance(raw, str) else raw.decode(errors="replace")
    if not (text.isascii() and text.isalnum() and len(text) <= 64):
        raise BadRecord(f"`{name}` is not 1 to 64 letters and digits")
    return text


@dataclass(slots=True)
class Holder:
    """One agent process."""

    id: str
    service: str | None = None
    host: str | None = None
    pid: int | None = None
    lease_ms: int = 0
    clock_ms: int = 0
    """The latest reading of its own monotonic clock."""
    death: str | None = None
    """How it ended, if a supervisor saw that."""
    signal: str | None = None

    @classmethod
    def parse(
        cls,
        id: bytes | str,
        about: bytes | None,
        clock: bytes | None = None,
        version: bytes | None = None,
    ) -> "Holder":
        if version is not None and integer(version, "v") != PROTOCOL_VERSION:
            raise BadRecord(
                f"it is in protocol version {integer(version, 'v')}; upgrade the daemon"
            )
        hello = decode(about)
        return cls(
            token(id, "holder"),
            _name(hello, "service"),
            _name(hello, "host"),
            optional(hello, "pid", int),
            optional(hello, "leaseMs", int) or 0,
            integer(clock, "clock"),
            _name(hello, "death"),
            _name(hello, "signal"),
        )


def repeated_output(facts: Json) -> dict[str, int] | None:
    """Only its sizes are passed on, whatever else a client has put there."""
    output = optional(facts, "repeatedOutput", dict)
    if not output:
        return None
    return {name: required(output, name, int) for name in ("period", "characters")}


@dataclass(slots=True)
class Limit:
    """A limit that has run out."""

    kind: str
    key: str | None = None
    step: str | None = None
    limit_ms: int | None = None
    progress_at_ms: int | None = None
    turns: int | None = None
    calls: tuple[str, ...] = ()
    repeated_output: dict[str, int] | None = None

    @classmethod
    def parse(cls, facts: Json) -> "Limit":
        return cls(
            required(facts, "kind", str),
            optional(facts, "key", str),
            optional(facts, "step", str),
            optional(facts, "limitMs", int),
            optional(facts, "progressAt", int),
            optional(facts, "turns", int),
            tuple(each(facts, "calls", str)),
            repeated_output(facts),
        )


@dataclass(slots=True)
class Run:
    """One entry into a session's block, as its holder last described it."""

    holder: Holder
    number: str
    session_id: str | None
    labels: dict[str, str] = field(default_factory=dict)
    status: str = "IDLE"
    step: str | None = None
    opened_at_ms: int | None = None
    parent_run_id: str | None = None
    observe: bool = False
    stall: int = 0
    limits: tuple[Limit, ...] = ()
    stuck_at: str | None = None
    blocks_loop: bool = False
    phase: str | None = None
    unmet: tuple[str, ...] = ()
    """The pre-flight checks that it waits for."""
    trace_id: str | None = None
    due_at_ms: int | None = None
    seen_at_ms: int | None = None
    """`due_at_ms` is when its limit ran out, and this is when its holder noticed."""
    stuck_file: str | None = None
    model: str | None = None
    peer: str | None = None
    is_handed_over: bool = False
    """Its work may be shared by now, so no setting would have it aborted."""

    @property
    def id(self) -> str:
        return run_id(self.holder.id, self.number)

    def identity(self) -> Json:
        """The fields that name a run in every listing."""
        process = {"service": self.holder.service, "host": self.holder.host, "pid": self.holder.pid}
        tags = {"labels": self.labels, "traceId": self.trace_id}
        return {"sessionId": self.session_id, "runId": self.id, **process, **tags}

    @classmethod
    def parse(cls, holder: Holder, number: bytes | str, record: Json) -> "Run":
        labels = optional(record, "labels", dict) or {}
        return cls(
            holder,
            token(number, "run"),
            _name(record, "id"),
            {
                cut(checked(key, str, "labels"), NAME_MAX): cut(
                    checked(value, str, "labels"), NAME_MAX
                )
                for key, value in itertools.islice(labels.items(), LABELS_MAX)
            },
            optional(record, "status", str) or ("BUSY" if record.get("step") else "IDLE"),
            optional(record, "step", str),
            optional(record, "openedAt", int),
            optional(record, "parent", str),
            optional(record, "observe", bool) or False,
            optional(record, "stall", int) or 0,
            tuple(map(Limit.parse, each(record, "limits", dict))),
            optional(record, "stuckAt", str),
            optional(record, "blocksLoop", bool) or False,
            _name(record, "phase"),
            _names(record, "unmet", UNMET_MAX) if "unmet" in record else (),
            _name(record, "traceId"),
            optional(record, "dueAt", int),
            optional(record, "seenAt", int),
            optional(record, "stuckFile", str),
            _name(record, "model"),
            _name(record, "peer"),
            optional(record, "handedOver", bool) or False,
        )


@dataclass(slots=True)
class Cause:
    """Why an incident was opened, or a warning given."""

    reason: str
    summary: str
    step: str | None = None
    stuck_at: str | None = None
    inactive_ms: int | None = None
    stuck_file: str | None = None
    by: str | None = None
    """The operator who gave the order."""

    @classmethod
    def parse(cls, facts: Json) -> "Cause":
        return cls(
            required(facts, "reason", str),
            optional(facts, "summary", str) or "",
            optional(facts, "step", str),
            optional(facts, "stuckAt", str),
            optional(facts, "inactiveMs", int),
            optional(facts, "stuckFile", str),
            _name(facts, "by"),
        )

    def as_json(self) -> Json:
        return {
            "reason": self.reason,
            "summary": self.summary,
            "step": self.step,
            "stuckAt": self.stuck_at,
            "stuckFile": self.stuck_file,
            "inactiveMs": self.inactive_ms,
        }
