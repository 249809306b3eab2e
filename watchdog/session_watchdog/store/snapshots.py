"""Reads the snapshots that Redis still holds."""

from agents_sdk.wire import Json
from session_watchdog import records
from session_watchdog.store.client import Namespace
from session_watchdog.store.pages import PAGE_MAX

_IDS_A_PAGE = 4 * PAGE_MAX


async def read_snapshot(namespace: Namespace, id: str) -> Json | None:
    """Raises `BadRecord` if it is corrupt."""
    raw = await namespace.client.hget(namespace.keys("snapshots"), id)
    return None if raw is None else records.decode(raw)


async def snapshot_ids(namespace: Namespace, prefix: str) -> set[str]:
    """Reads the list of ids, since a scan of the hash would copy every snapshot."""
    key, found, start = namespace.keys("snapshot-order"), set[str](), 0
    while ids := await namespace.client.lrange(key, start, start + _IDS_A_PAGE - 1):
        found.update(id.decode(errors="replace") for id in ids if id.startswith(prefix.encode()))
        start += _IDS_A_PAGE
    return found


async def has_snapshot(namespace: Namespace, id: str) -> bool:
    return bool(await namespace.client.hexists(namespace.keys("snapshots"), id))
