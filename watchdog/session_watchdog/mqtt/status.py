"""The retained status of a namespace."""

import os
import socket
from typing import NamedTuple

from agents_sdk.wire import encode
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.domain import events

STATUS_VERSION = 1
_SUMMARY_MAX = 500


class Health(NamedTuple):
    state: str
    reason: str | None
    summary: str


ONLINE = Health("online", None, "The daemon is watching.")
STOPPED = Health("offline", "stopped", "The daemon was stopped.")
VANISHED = Health("offline", "connection_lost", "The broker has lost the daemon.")
PUBLISH_REFUSED = "publish_refused"


def without_redis(problem: str) -> Health:
    summary = f"Redis cannot be used, so nothing is being watched: {problem}"
    return Health("degraded", "redis_unavailable", summary)


def without_broker(problem: str) -> Health:
    """Only `serve --notify` can say this."""
    summary = f"Hangs are still freed and notified, but not published. {problem}"
    return Health("degraded", "broker_unavailable", summary)


def refused(problem: str) -> Health:
    return Health("degraded", PUBLISH_REFUSED, problem)


def encode_status(health: Health, daemon: str, epoch: str | None, seq: int | None) -> str:
    return encode(
        {
            "schemaVersion": STATUS_VERSION,
            "state": health.state,
            "reason": health.reason,
            "summary": health.summary[:_SUMMARY_MAX],
            # A will is written long before the broker publishes it.
            "time": None if health is VANISHED else events.timestamp(),
            "daemonId": daemon,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "epoch": epoch,
            "seq": seq,
        }
    )


class Status(NamedTuple):
    state: str | None = None
    reason: str | None = None
    summary: str | None = None
    daemon: str | None = None
    epoch: str | None = None
    seq: int | None = None


def decode_status(payload: bytes) -> Status:
    """An empty `Status` if the payload is not one, since anyone may write to the topic."""
    try:
        found = records.decode(payload)
        names = "state", "reason", "summary", "daemonId", "epoch"
        state, reason, summary, daemon, epoch = (records.optional(found, n, str) for n in names)
        return Status(state, reason, summary, daemon, epoch, records.optional(found, "seq", int))
    except BadRecord:
        return Status()
