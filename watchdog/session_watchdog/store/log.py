"""Reads the event log and the queue of snapshots to export."""

from typing import NamedTuple

from session_watchdog.store.client import Namespace


class Entry(NamedTuple):
    seq: int
    payload: bytes


async def events_after(namespace: Namespace, seq: int, most: int) -> list[Entry]:
    found = await namespace.client.xrange(namespace.keys("events"), f"{seq + 1}-0", "+", most)
    return [Entry(int(id.partition(b"-")[0]), fields.get(b"event", b"")) for id, fields in found]


async def last_sent(namespace: Namespace) -> int:
    return int(await namespace.client.hget(namespace.keys.meta, "sent") or 0)


class Export(NamedTuple):
    subject: bytes
    base: bytes | None
    snapshot: bytes | None


async def pending_exports(namespace: Namespace, most: int) -> list[Export]:
    client, keys = namespace.client, namespace.keys
    subjects = await client.zrange(keys("export-order"), 0, most - 1)
    if not subjects:
        return []
    bases = await client.hmget(keys("exports"), subjects)
    snapshots = await client.hmget(keys("snapshots"), subjects)
    return list(map(Export, subjects, bases, snapshots))
