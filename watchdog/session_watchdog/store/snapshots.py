"""Reads the snapshots that Redis still holds."""

import time
from typing import NamedTuple

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.pace import Pace
from agents_sdk.wire.scripts import Script
from session_watchdog.store.client import REDIS_ERRORS, Namespace, unpacked
from session_watchdog.store.pages import PAGE_MAX

_IDS_A_PAGE = 4 * PAGE_MAX
_PIECE_SECONDS = 0.25
_PIECES = Script(__package__, "pieces.lua")
_EXPORTS = Script(__package__, "common.lua", "exports.lua")


class Export(NamedTuple):
    subject: bytes
    base: bytes
    snapshot: bytes | None


def new_pace() -> Pace:
    return Pace(_PIECE_SECONDS)


async def pending_exports(namespace: Namespace, most: int, pace: Pace) -> tuple[list[Export], bool]:
    """The oldest few, and whether more may be waiting."""
    reply, waiting = await namespace.run(_EXPORTS, most, pace.bytes // 2)
    if not (flat := unpacked(reply)):
        pace.rest()
        return [], False
    subjects, bases = flat[::2], flat[1::2]
    snapshots = await _read_some(namespace, subjects, pace)
    return list(map(Export, subjects, bases, snapshots)), len(snapshots) < waiting


async def read_snapshot(namespace: Namespace, id: str) -> Json | None:
    """Raises `BadRecord` if it is corrupt."""
    (raw,) = await _read_some(namespace, [id.encode()], new_pace())
    return None if raw is None else records.decode(raw)


async def _read_some(namespace: Namespace, ids: list[bytes], pace: Pace) -> list[bytes | None]:
    """Reads the first snapshot, piece by piece, and any later ones that fit in its last piece."""
    start, expected = b"", 0
    while True:
        began = time.monotonic()
        try:
            left, pieces = await namespace.run(_PIECES, len(start), pace.bytes, *ids)
        except REDIS_ERRORS:
            pace.failed()
            raise
        pace.took(sum(len(each or b"") for each in pieces), time.monotonic() - began)
        if start and len(pieces[0] or b"") + left != expected:
            start = b""  # It was dropped or replaced meanwhile.
        elif left:
            start, expected = start + pieces[0], left
        else:
            return [start + pieces[0] if start else pieces[0], *pieces[1:]]


async def snapshot_ids(namespace: Namespace, prefix: str) -> set[str]:
    """Reads the list of ids, since a scan of the hash would copy every snapshot."""
    key, found, start = namespace.keys("snapshot-order"), set[str](), 0
    while ids := await namespace.client.lrange(key, start, start + _IDS_A_PAGE - 1):
        found.update(id.decode(errors="replace") for id in ids if id.startswith(prefix.encode()))
        start += _IDS_A_PAGE
    return found


async def has_snapshot(namespace: Namespace, id: str) -> bool:
    return bool(await namespace.client.hexists(namespace.keys("snapshots"), id))
