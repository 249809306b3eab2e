"""As `first_content.py`, for a stream that does not come through httpx.

It is read ahead inside the client's call, so that a stall before its content can be recovered.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

HELD_ITEMS_MAX = 10_000


class ReadAhead:
    """Gives the stream's items as they were. An error comes where it would have without us."""

    def __init__(self, is_content: Callable[[Any], object]) -> None:
        self._is_content = is_content
        self._held: list[Any] = []
        self._error: Exception | None = None

    def read(self, items: Iterator[Any]) -> Iterator[Any]:
        try:
            for item in items:
                if self._hold(item):
                    break
        except Exception as error:
            self._error = error
        return self._replayed(items)

    async def read_async(self, items: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            async for item in items:
                if self._hold(item):
                    break
        except Exception as error:
            self._error = error
        return self._replayed_async(items)

    def _hold(self, item: Any) -> bool:
        """Returns whether to stop reading, as it does if it cannot tell."""
        self._held.append(item)
        try:
            return len(self._held) >= HELD_ITEMS_MAX or bool(self._is_content(item))
        except Exception:
            return True

    def _replayed(self, rest: Iterator[Any]) -> Iterator[Any]:
        held, self._held = self._held, []
        yield from held
        if self._error is not None:
            raise self._error
        yield from rest

    async def _replayed_async(self, rest: AsyncIterator[Any]) -> AsyncIterator[Any]:
        for item in self._replayed(iter(())):
            yield item
        async for item in rest:
            yield item
