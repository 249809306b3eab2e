"""When each lease is next reviewed."""

import heapq
import math
from collections.abc import Mapping

from agents_sdk._keeper.measuring.leases import Lease
from agents_sdk._keeper.measuring.limits import ceil_ms, floor_ms

# An entry is one number, its time above its run's: the garbage collector counts tuples.
_SHIFT = 64
_RUN_MASK = (1 << _SHIFT) - 1


class Schedule:
    """Most deadlines have moved by the time they come, and only a real one is worth a wake-up.

    So a lease is first reviewed a little early, on a turn that the keeper takes anyway. Only if its
    time is still that near does it move to the heap that the keeper sets its alarm by.
    """

    def __init__(self, leases: Mapping[int, Lease], lookahead: float) -> None:
        self._leases = leases
        self._lookahead_ms = ceil_ms(lookahead)
        self._far: list[int] = []
        self._near: list[int] = []

    def put(self, lease: Lease, at: float, now: float) -> None:
        at_ms = None if at == math.inf else ceil_ms(at)
        is_near = at_ms is not None and at_ms <= floor_ms(now) + self._lookahead_ms
        if at_ms == lease.review_ms and is_near == lease.is_near:
            return
        lease.review_ms, lease.is_near = at_ms, is_near
        if at_ms is not None:
            heap = self._near if is_near else self._far
            heapq.heappush(heap, at_ms << _SHIFT | lease.run.number)
            if len(heap) > 2 * len(self._leases) + 1_000:
                heap[:] = sorted({entry for entry in heap if self._lease_of(entry, is_near)})

    def _lease_of(self, entry: int, is_near: bool) -> Lease | None:
        lease = self._leases.get(entry & _RUN_MASK)
        is_current = lease and lease.review_ms == entry >> _SHIFT and lease.is_near == is_near
        return lease if is_current else None

    def pop_due(self, now: float) -> Lease | None:
        now_ms = floor_ms(now)
        for heap, is_near, until in (
            (self._near, True, now_ms),
            (self._far, False, now_ms + self._lookahead_ms),
        ):
            while heap and heap[0] >> _SHIFT <= until:
                if heap[0] >> _SHIFT > now_ms and self._near and self._near[0] < heap[0]:
                    break  # The alarm comes first, and the rest can be looked at then.
                if lease := self._lease_of(entry := heapq.heappop(heap), is_near):
                    if entry >> _SHIFT <= now_ms or not _has_stood_still(lease):
                        lease.review_ms = None
                        return lease
                    lease.is_near = True
                    heapq.heappush(self._near, entry)
        return None

    def vouched_ms(self, now: float) -> int:
        """The latest reading of the clock up to which no lease awaits its review."""
        return min(
            [floor_ms(now), *((heap[0] >> _SHIFT) - 1 for heap in (self._near, self._far) if heap)]
        )

    def alarm(self) -> float:
        # A hair late, so that the clock, rounded down, has reached it.
        return (self._near[0] >> _SHIFT) / 1000 + 1e-6 if self._near else math.inf


def _has_stood_still(lease: Lease) -> bool:
    """Then an early review would only find the same deadline."""
    return lease.review_ms == lease.deadline_ms and lease.run.progress_at() == lease.progress_at
