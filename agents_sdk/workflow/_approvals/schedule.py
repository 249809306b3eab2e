"""The open tickets by when each is due, so that a turn costs the same however many wait."""

import heapq
import itertools
import math

from agents_sdk.workflow._approvals.request import Ticket


class Agenda:
    def __init__(self) -> None:
        self.by_id: dict[str, dict[Ticket, None]] = {}
        self._heap: list[tuple[float, int, Ticket]] = []
        self._entries: dict[Ticket, int] = {}
        """The number of each ticket's one entry in the heap that still holds."""
        self._numbers = itertools.count()

    def put(self, ticket: Ticket, due_at: float = -math.inf) -> None:
        self.by_id.setdefault(ticket.id, {})[ticket] = None
        self._entries[ticket] = number = next(self._numbers)
        heapq.heappush(self._heap, (due_at, number, ticket))

    def next_at(self, now: float) -> float | None:
        """None once no ticket is open."""
        while self._heap:
            due_at, number, ticket = self._heap[0]
            if self._entries.get(ticket) == number:
                if ticket.is_wanted(now):
                    return due_at
                self._drop(ticket)
            heapq.heappop(self._heap)
        return None

    def pop(self) -> Ticket:
        """The one that `next_at` found. It must be put back."""
        return heapq.heappop(self._heap)[2]

    def _drop(self, ticket: Ticket) -> None:
        del self._entries[ticket], self.by_id[ticket.id][ticket]
        if not self.by_id[ticket.id]:
            del self.by_id[ticket.id]
