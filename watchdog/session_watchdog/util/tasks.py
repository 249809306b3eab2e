"""Small helpers for asyncio."""

import asyncio
from collections.abc import Collection


async def cancel_all(tasks: Collection[asyncio.Task[None]]) -> None:
    """Cancels until all have ended, since Python 3.11's `wait_for` can swallow a cancellation."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)


async def wait_at_most(seconds: float, wake: asyncio.Event) -> None:
    """Sleeps until `wake` is set, and sets it itself when the time is up."""
    alarm = asyncio.get_running_loop().call_later(seconds, wake.set)
    try:
        await wake.wait()
    finally:
        alarm.cancel()
