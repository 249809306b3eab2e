"""How much to ask Redis for at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis.exceptions import TimeoutError as RedisTimeoutError

_QUICK_SECONDS = 0.25


class Batch:
    """A batch size that shrinks after a timeout and grows back, so that a slow link still works."""

    def __init__(self, most: int) -> None:
        self._most = self._size = most

    @contextmanager
    def size(self) -> Iterator[int]:
        """Yields the size to use in the block, and adjusts it by how the block went."""
        began = time.monotonic()
        try:
            yield self._size
        except RedisTimeoutError:
            self._size = max(self._size // 4, 1)
            raise
        if time.monotonic() - began < _QUICK_SECONDS:
            self._size = min(self._size * 2, self._most)
