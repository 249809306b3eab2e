"""An event as it is read back, from the log or from the broker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from agents_sdk.wire import Json

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """One alert. What is unknown, or does not belong to its type, is None or empty.

    `type`, `reason` and `suggested_action` are plain text, since later releases add values.
    """

    id: str
    epoch: str
    seq: int
    type: str
    time: datetime | None
    summary: str
    suggested_action: str | None
    incident_id: str | None
    session_id: str | None
    run_id: str | None
    service: str | None
    host: str | None
    pid: int | None
    labels: Mapping[str, str] = field(hash=False)
    phase: str | None
    unmet: tuple[str, ...]
    trace_id: str | None
    reason: str | None
    stagnant_step: str | None
    inactive_duration_ms: int | None
    stuck_at: str | None
    stuck_file: str | None
    cycle: tuple[str, ...]
    request_id: str | None
    approved: bool | None
    answered_by: str | None
    snapshot_path: str | None
    block_exited: bool | None
    leaked_threads: tuple[Mapping[str, Any], ...] = field(hash=False)
    stray_tasks: tuple[Mapping[str, Any], ...] = field(hash=False)
    left_running: tuple[Mapping[str, Any], ...] = field(hash=False)
    not_stopped: tuple[Mapping[str, Any], ...] = field(hash=False)
    raw: dict[str, Any] = field(hash=False, repr=False)
    """The JSON object, with any fields that this release does not know."""


def typed(raw: Json) -> Event:
    def get(name: str, kind: type[_T]) -> _T | None:
        value = raw.get(name)
        return value if type(value) is kind else None

    def each(name: str, kind: type[_T]) -> tuple[_T, ...]:
        return tuple(item for item in get(name, list) or () if type(item) is kind)

    try:
        time = datetime.fromisoformat(get("time", str) or "")
    except ValueError:
        time = None
    return Event(
        id=raw["id"],
        epoch=raw["epoch"],
        seq=raw["seq"],
        type=raw["type"],
        time=time,
        summary=get("summary", str) or "",
        suggested_action=get("suggestedAction", str),
        incident_id=get("incidentId", str),
        session_id=get("sessionId", str),
        run_id=get("runId", str),
        service=get("service", str),
        host=get("host", str),
        pid=get("pid", int),
        labels=get("labels", dict) or {},
        phase=get("phase", str),
        unmet=each("unmet", str),
        trace_id=get("traceId", str),
        reason=get("reason", str),
        stagnant_step=get("stagnantStep", str),
        inactive_duration_ms=get("inactiveDurationMs", int),
        stuck_at=get("stuckAt", str),
        stuck_file=get("stuckFile", str),
        cycle=each("cycle", str),
        request_id=get("requestId", str),
        approved=get("approved", bool),
        answered_by=get("answeredBy", str),
        snapshot_path=get("snapshotPath", str),
        block_exited=get("blockExited", bool),
        leaked_threads=each("leakedThreads", dict),
        stray_tasks=each("strayTasks", dict),
        left_running=each("leftRunning", dict),
        not_stopped=each("notStopped", dict),
        raw=raw,
    )
