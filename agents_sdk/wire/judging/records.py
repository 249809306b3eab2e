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


_Fields = dict[str, tuple[str, Any, int]]
"""By its name in a record: a field's attribute, its type, and its greatest length or size."""
_TEXT, _INTEGER, _FLAG = (str, TEXT_MAX), (int, _INTEGER_MAX), (bool, 1)
_NAME = str, NAME_MAX
"""Cut short, because it goes into every event or into a topic."""


def _attributes(document: Json, fields: _Fields) -> dict[str, Any]:
    """Checks the fields that are set, which are few. A plain value costs no call."""
    found = {}
    for name, value in document.items():
        if value is None or name not in fields:
            continue
        attribute, kind, most = fields[name]
        if type(value) is not kind or (kind is int and not -most <= value <= most):
            checked(value, kind, name)
        elif kind is str and (len(value) > most or not value.isascii()):
            value = cut(checked(value, str, name), most)
        found[attribute] = value
    return found


def _as_name(value: Any, name: str) -> str:
    return cut(checked(value, str, name), NAME_MAX)


def each(document: Json, name: str, kind: type[_T]) -> list[_T]:
    return [checked(item, kind, name) for item in optional(document, name, list) or ()]


def integer(raw: bytes | None, name: str) -> int:
    try:
        if raw and len(raw) < 16 and raw.isdigit():
            return int(raw)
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
        hello = _attributes(decode(about), _HOLDER_FIELDS)
        return cls(token(id, "holder"), clock_ms=integer(clock, "clock"), **hello)


_HOLDER_FIELDS: _Fields = {
    "service": ("service", *_NAME),
    "host": ("host", *_NAME),
    "pid": ("pid", *_INTEGER),
    "leaseMs": ("lease_ms", *_INTEGER),
    "death": ("death", *_NAME),
    "signal": ("signal", *_NAME),
}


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
        found = _attributes(facts, _LIMIT_FIELDS)
        if "kind" not in found:
            required(facts, "kind", str)
        if "calls" in facts:
            found["calls"] = tuple(each(facts, "calls", str))
        if "repeatedOutput" in facts:
            found["repeated_output"] = repeated_output(facts)
        return cls(**found)


_LIMIT_FIELDS: _Fields = {
    "kind": ("kind", *_TEXT),
    "key": ("key", *_TEXT),
    "step": ("step", *_TEXT),
    "limitMs": ("limit_ms", *_INTEGER),
    "progressAt": ("progress_at_ms", *_INTEGER),
    "turns": ("turns", *_INTEGER),
}


@dataclass(slots=True)
class Run:
    """One entry into a session's block, as its holder last described it."""

    holder: Holder
    number: str
    session_id: str | None = None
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
        run = cls(holder, token(number, "run"), **_attributes(record, _RUN_FIELDS))
        if not record.get("status"):
            run.status = "BUSY" if run.step else "IDLE"
        if "labels" in record:
            labels = (optional(record, "labels", dict) or {}).items()
            run.labels = {
                _as_name(key, "labels"): _as_name(value, "labels")
                for key, value in itertools.islice(labels, LABELS_MAX)
            }
        if "limits" in record:
            run.limits = tuple(map(Limit.parse, each(record, "limits", dict)))
        if "unmet" in record:
            unmet = optional(record, "unmet", list) or []
            run.unmet = tuple(_as_name(item, "unmet") for item in unmet[:UNMET_MAX])
        return run


_RUN_FIELDS: _Fields = {
    "id": ("session_id", *_NAME),
    "status": ("status", *_TEXT),
    "step": ("step", *_TEXT),
    "openedAt": ("opened_at_ms", *_INTEGER),
    "parent": ("parent_run_id", *_TEXT),
    "observe": ("observe", *_FLAG),
    "stall": ("stall", *_INTEGER),
    "stuckAt": ("stuck_at", *_TEXT),
    "blocksLoop": ("blocks_loop", *_FLAG),
    "phase": ("phase", *_NAME),
    "traceId": ("trace_id", *_NAME),
    "dueAt": ("due_at_ms", *_INTEGER),
    "seenAt": ("seen_at_ms", *_INTEGER),
    "stuckFile": ("stuck_file", *_TEXT),
    "model": ("model", *_NAME),
    "peer": ("peer", *_NAME),
    "handedOver": ("is_handed_over", *_FLAG),
}


@dataclass(slots=True)
class Cause:
    """Why an incident was opened, or a warning given."""

    reason: str
    summary: str = ""
    step: str | None = None
    stuck_at: str | None = None
    inactive_ms: int | None = None
    stuck_file: str | None = None
    by: str | None = None
    """The operator who gave the order."""

    @classmethod
    def parse(cls, facts: Json) -> "Cause":
        found = _attributes(facts, _CAUSE_FIELDS)
        if "reason" not in found:
            required(facts, "reason", str)
        return cls(**found)

    def as_json(self) -> Json:
        return {
            "reason": self.reason,
            "summary": self.summary,
            "step": self.step,
            "stuckAt": self.stuck_at,
            "stuckFile": self.stuck_file,
            "inactiveMs": self.inactive_ms,
        }


_CAUSE_FIELDS: _Fields = {
    "reason": ("reason", *_TEXT),
    "summary": ("summary", *_TEXT),
    "step": ("step", *_TEXT),
    "stuckAt": ("stuck_at", *_TEXT),
    "inactiveMs": ("inactive_ms", *_INTEGER),
    "stuckFile": ("stuck_file", *_TEXT),
    "by": ("by", *_NAME),
}
