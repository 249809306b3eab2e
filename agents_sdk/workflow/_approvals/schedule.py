"""The open requests by when each is due, so that a turn costs the same however many wait."""

import heapq
import itertools
import math

from agents_sdk.workflow._approvals.request import Request


class Schedule:
    def __init__(self) -> None:
        self.by_id: dict[str, dict[Request, None]] = {}
        self._heap: list[tuple[float, int, Request]] = []
        self._entries: dict[Request, int] = {}
        """The number of each request's one entry in the heap that still holds."""
        self._numbers = itertools.count()

    def put(self, request: Request, due_at: float = -math.inf) -> None:
        self.by_id.setdefault(request.id, {})[request] = None
        self._entries[request] = number = next(self._numbers)
        heapq.heappush(self._heap, (due_at, number, request))

    def next_at(self, now: float) -> float | None:
        """None once no request is open."""
        while self._heap:
            due_at, number, request = self._heap[0]
            if self._entries.get(request) == number:
                if request.is_wanted(now):
                    return due_at
                self._drop(request)
            heapq.heappop(self._heap)
        return None

    def pop(self) -> Request:
        """The one that `next_at` found. It must be put back."""
        return heapq.heappop(self._heap)[2]

    def _drop(self, request: Request) -> None:
        del self._entries[request], self.by_id[request.id][request]
        if not self.by_id[request.id]:
            del self.by_id[request.id]
