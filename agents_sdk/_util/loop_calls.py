"""Hands calls to an event loop in batches. Each wake-up of a loop would cost the caller the GIL."""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress


class _Batch:
    """Only its loop's queue keeps it, so a loop that is closed leaves nothing behind."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.calls: deque[Callable[[], None]] = deque()
        self.is_sent = self.has_begun = False

    def send(self) -> None:
        """It may be sent twice."""
        self.is_sent = True
        self.loop.call_soon_threadsafe(self.run)

    def run(self) -> None:
        self.has_begun = True
        try:
            while self.calls:
                self.calls.popleft()()
        finally:
            if self.calls:
                self.loop.call_soon(self.run)


_latest: Callable[[], _Batch | None] = lambda: None  # noqa: E731
_unsent: dict[_Batch, None] = {}


def call_on(loop: asyncio.AbstractEventLoop, call: Callable[[], None], wake: bool = True) -> None:
    """As `call_soon_threadsafe`, but it may run before what the loop was given earlier.

    Without `wake` it may wait for `wake_loops`, and a closed loop is no error.
    """
    global _latest
    batch = _latest()
    if batch is None or batch.loop is not loop or batch.has_begun:
        _latest = weakref.ref(batch := _Batch(loop))
    batch.calls.append(call)
    # One that began just now may have missed the call.
    if batch.is_sent and not batch.has_begun:
        return
    if wake:
        batch.send()
    else:
        _unsent[batch] = None


def wake_loops() -> None:
    while _unsent:
        with suppress(KeyError, RuntimeError):  # Another keeper took it, or its loop is closed.
            _unsent.popitem()[0].send()
