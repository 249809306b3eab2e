"""Builds events and their topics.

An event is joined from three parts as it enters the log: its `head`, the log's epoch and sequence
number, and the `base` that all events of one incident share.
"""

import hashlib
import re
from datetime import datetime
from functools import lru_cache
from urllib.parse import quote, unquote

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord, Cause, Run
from session_watchdog.domain import fast_json
from session_watchdog.util.wall_clock import now_as_text

SCHEMA_VERSION = 1
SHORT_TOPIC_BYTES = 256
_DIGEST_DIGITS = 12
_is_plain = re.compile("[0-9A-Za-z._~-]+").fullmatch

ABORT = "SAFE_ABORT_AND_INTERVENE"
INVESTIGATE = "INVESTIGATE"
RESTART = "RESTART_PROCESS"
NOTHING = "NONE"

_SUGGESTED_ACTIONS = {
    "deadlock_detected": ABORT,
    "stall_warning": INVESTIGATE,
    "snapshot_failed": INVESTIGATE,
    "history_lost": INVESTIGATE,
    "abort_failed": RESTART,
    "session_lost": RESTART,
}
WOULD_ABORT = "Observe mode: it would have been aborted."
WARNING_TYPES = "stall_warning", "session_stopped"
"""Nobody is notified of these unless they ask."""
FINAL_SUMMARIES = {
    "session_aborted": "The session was aborted, and its work has stopped.",
    "step_recovered": "The stalled step was stopped, and the session goes on.",
    "session_recovered": "What this incident was about no longer holds: the session moved on.",
    "session_ended": "The session ended without being aborted.",
    "session_lost": "The session's process never came back.",
}


def timestamp(moment: datetime | None = None) -> str:
    """The wall clock only labels events. No verdict depends on it."""
    if moment is None:
        return now_as_text()
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def head(type: str, summary: str, **extra: object) -> Json:
    """The fields that are one event's own."""
    return {
        "type": type,
        "time": timestamp(),
        "suggestedAction": _SUGGESTED_ACTIONS.get(type, NOTHING),
        "summary": summary,
        **extra,
    }


def base(
    incident_id: str | None = None,
    run: Run | None = None,
    cause: Cause | None = None,
    would_abort: bool = False,
) -> Json:
    """The fields that all of an incident's events share."""
    return {
        "incidentId": incident_id,
        "sessionId": run and run.session_id,
        "runId": run and run.id,
        "service": run and run.holder.service,
        "host": run and run.holder.host,
        "pid": run and run.holder.pid,
        "labels": run.labels if run else {},
        "phase": run and run.phase,
        "unmet": list(run.unmet) if run else [],
        "traceId": run and run.trace_id,
        "reason": cause and cause.reason,
        "stagnantStep": cause and cause.step,
        "inactiveDurationMs": cause and cause.inactive_ms,
        "stuckAt": cause and cause.stuck_at,
        "stuckFile": cause and cause.stuck_file,
        "model": run and run.model,
        "peer": run and run.peer,
        "orderedBy": cause and cause.by,
        "wouldAbort": would_abort,
    }


def decode_event(payload: bytes, seq: int | None = None) -> Json:
    """Checks only what ordering and routing need. `seq` is its place in the log, if known."""
    event = fast_json.decode(payload)
    for name in ("id", "epoch", "type"):
        if type(event.get(name)) is not str:
            records.required(event, name, str)
    for name in ("service", "sessionId"):
        if type(event.get(name)) is not str:
            records.optional(event, name, str)
    if records.required(event, "seq", int) != seq and seq is not None:
        raise BadRecord("its `seq` is not its place in the log")
    return event


def level(value: str | None) -> str:
    """One level of a topic. No text can add a level, a wildcard or a character MQTT forbids."""
    if not value:
        return "-"
    return value if _is_plain(value) else quote(value, safe="", errors="replace")


def topic(namespace: str, event: Json) -> str:
    start = _topic_start(namespace, event["type"], event.get("service"))
    return start + level(event.get("sessionId"))


@lru_cache(maxsize=1024)
def _topic_start(*levels: str | None) -> str:
    return "/".join(("watchdog", *map(level, levels), ""))


def short_topic(topic: str) -> str:
    """For a broker with a limit. The session's level gives way first, and then the service's."""
    levels = topic.split("/")
    for index in (-1, -2):
        excess, whole = len("/".join(levels)) - SHORT_TOPIC_BYTES, levels[index]
        mark = "~" + hashlib.sha256(whole.encode()).hexdigest()[:_DIGEST_DIGITS]
        if excess > 0 and len(whole) > len(mark):
            start = whole[: max(len(whole) - excess - len(mark), 0)]
            start = re.sub("%.?$", "", start)  # It must not end inside an escape, or a character.
            levels[index] = quote(unquote(start, errors="ignore"), safe="") + mark
    return "/".join(levels)


def status_topic(namespace: str) -> str:
    return f"watchdog/{level(namespace)}/status"
