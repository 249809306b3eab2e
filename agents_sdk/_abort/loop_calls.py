"""Hands calls to an event loop in batches. Each wake-up of a loop would cost the caller the GIL."""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable


class _Batch:
    """Only its loop's queue keeps it, so a loop that is closed leaves nothing behind."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.calls: deque[Callable[[], None]] = deque()
        self.has_begun = False

    def run(self) -> None:
        self.has_begun = True
        try:
            while self.calls:
                self.calls.popleft()()
        finally:
            if self.calls:
                self.loop.call_soon(self.run)


_latest: Callable[[], _Batch | None] = lambda: None  # noqa: E731


def call_on(loop: asyncio.AbstractEventLoop, call: Callable[[], None]) -> None:
    """As `call_soon_threadsafe`, but it may run before what the loop was given earlier."""
    global _latest
    batch = _latest()
    is_new = batch is None or batch.loop is not loop or batch.has_begun
    if batch is None or is_new:
        _latest = weakref.ref(batch := _Batch(loop))
    batch.calls.append(call)
    # One that began just now may have missed the call.
    if is_new or batch.has_begun:
        loop.call_soon_threadsafe(batch.run)
