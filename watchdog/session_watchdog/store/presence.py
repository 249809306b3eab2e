"""Tells whether a daemon is watching, by checking that the watch clock advances."""

import asyncio
import time

from session_watchdog.store.client import Namespace

# Longer than a standby needs to take over from a leader that was killed.
PATIENCE_SECONDS = 2.0
_POLL_SECONDS = 0.02


async def is_watched(namespace: Namespace) -> bool:
    """Takes one tick if there is a daemon, and longer only after one has died without resigning."""
    client, meta = namespace.client, namespace.keys.meta
    leader, first = await client.hmget(meta, ["leader", "clock"])
    if leader is None:
        return False
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < give_up_at:
        await asyncio.sleep(_POLL_SECONDS)
        if await client.hget(meta, "clock") != first:
            return True
    return False


async def is_observed(namespace: Namespace) -> bool:
    """Whether the daemon that watched last was in observe mode."""
    return bool(await namespace.client.hexists(namespace.keys.meta, "observedAt"))
