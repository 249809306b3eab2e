"""How much to ask Redis for at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis.exceptions import TimeoutError as RedisTimeoutError

_QUICK_SECONDS = 0.25


class Batch:
    """A call that is too large for a slow link would time out for ever, so the next is smaller."""

    def __init__(self, most: int) -> None:
        self._most = self._size = most

    @contextmanager
    def size(self) -> Iterator[int]:
        """For the calls inside the block."""
        began = time.monotonic()
        try:
            yield self._size
        except RedisTimeoutError:
            self._size = max(self._size // 4, 1)
            raise
        if time.monotonic() - began < _QUICK_SECONDS:
            self._size = min(self._size * 2, self._most)
