"""Reads the event log."""

from typing import NamedTuple

from agents_sdk.wire.judging import records
from agents_sdk.wire.scripts import Script
from session_watchdog.store.client import Namespace, unpacked

SET_ASIDE_MAX = 100
SET_ASIDE_BYTES_MAX = 4_096

_SET_ASIDE = Script(__package__, "set_aside.lua")
_UNSENT = Script(__package__, "common.lua", "unsent.lua")


class Entry(NamedTuple):
    seq: int
    payload: bytes


async def events_after(namespace: Namespace, seq: int, most: int) -> list[Entry]:
    """For subscribers, whose users need not be allowed to run scripts."""
    found = await namespace.client.xrange(namespace.keys("events"), f"{seq + 1}-0", "+", most)
    return [Entry(int(id.partition(b"-")[0]), fields.get(b"event", b"")) for id, fields in found]


async def events_to_relay(namespace: Namespace, seq: int, most: int) -> list[Entry]:
    """The same as `events_after`, at a fraction of its cost to the client."""
    flat = unpacked(await namespace.run(_UNSENT, seq + 1, most))
    numbers = (int(id.partition(b"-")[0]) for id in flat[::2])
    return list(map(Entry, numbers, flat[1::2]))


async def last_sent(namespace: Namespace) -> int:
    """The `seq` that the broker has acknowledged. If corrupt, 0: duplicates beat losses."""
    sent = await namespace.client.hget(namespace.keys.meta, "sent")
    return int(sent) if sent and sent.isdigit() and len(sent) < 17 else 0


async def refused_events(namespace: Namespace, up_to: int) -> list[int]:
    """The `seq` of each event up to `up_to` that the broker refused and must get again."""
    found = await namespace.client.zrangebyscore(namespace.keys("refused"), 1, up_to)
    return sorted({int(each) for each in found if each.isdigit() and len(each) < 17} - {0})


class LogPosition(NamedTuple):
    epoch: str | None
    seq: int
    """Of the last event in the log."""
    sent: int
    """Of the last event that the broker has acknowledged."""


async def log_position(namespace: Namespace) -> LogPosition:
    epoch, seq, sent = await namespace.client.hmget(namespace.keys.meta, ["epoch", "seq", "sent"])
    return LogPosition(
        epoch.decode(errors="replace") if epoch else None,
        records.integer(seq, "seq"),
        records.integer(sent, "sent"),
    )


async def set_aside(namespace: Namespace, entry: Entry) -> None:
    """Keeps the start of an entry that cannot be published, for whoever looks into it."""
    excerpt = b"%d %b" % (entry.seq, entry.payload[:SET_ASIDE_BYTES_MAX])
    await namespace.run(_SET_ASIDE, excerpt, SET_ASIDE_MAX)
