"""An event as it is read back, from the log or from the broker."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, get_args, get_origin

from agents_sdk.wire import Json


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
    model: str | None
    peer: str | None
    ordered_by: str | None
    would_abort: bool
    cycle: tuple[str, ...]
    repeated_output: Mapping[str, int] = field(hash=False)
    judged_offline_at: str | None
    request_id: str | None
    approved: bool | None
    answered_by: str | None
    silenced_by: str | None
    snapshot_path: str | None
    block_exited: bool | None
    leaked_threads: tuple[Mapping[str, Any], ...] = field(hash=False)
    stray_tasks: tuple[Mapping[str, Any], ...] = field(hash=False)
    left_running: tuple[Mapping[str, Any], ...] = field(hash=False)
    not_stopped: tuple[Mapping[str, Any], ...] = field(hash=False)
    recoveries: int | None
    recoveries_left: int | None
    raw: dict[str, Any] = field(hash=False, repr=False)
    """The JSON object, with any fields that this release does not know."""


def _reader(hint: Any) -> Callable[[Any], Any]:
    """Turns a JSON value into a field of this type. One of the wrong type counts as missing."""
    if get_origin(hint) is tuple:
        item = str if get_args(hint)[0] is str else dict
        return lambda v: tuple(each for each in v if type(each) is item) if type(v) is list else ()
    if get_origin(hint) is Mapping:
        return lambda value: value if type(value) is dict else {}
    kind, default = (get_args(hint)[0], None) if get_args(hint) else (hint, hint())
    return lambda value: value if type(value) is kind else default


# A field's name in JSON is its name in camel case, so a new field needs only its line in `Event`.
_FIELDS = [
    (each.name, re.sub("_(.)", lambda found: found[1].upper(), each.name), _reader(each.type))
    for each in fields(Event)
    if each.name not in ("time", "raw")
]


def typed(raw: Json) -> Event:
    try:
        time = datetime.fromisoformat(raw.get("time", ""))
    except (TypeError, ValueError):
        time = None
    return Event(time=time, raw=raw, **{name: read(raw.get(key)) for name, key, read in _FIELDS})
