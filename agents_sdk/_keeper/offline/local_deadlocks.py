"""Finds the deadlocks that one process can prove by itself."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from agents_sdk._keeper.measuring.leases import Lease
from agents_sdk.wire.judging.deadlocks import CONFIRM_MS, Entry, deadlocks_among
from agents_sdk.wire.judging.wait_graph import Deadlock

_SEARCH_SECONDS = 0.1
# On a large graph the searches slow down, to take at most this share of the keeper's time.
_TIME_SHARE_MAX = 0.1


class LocalDeadlocks:
    """A session that is waited for may have another run at work in another process. So such a wait
    closes a cycle only if this process `is_alone`. Waits for locks and children always can."""

    def __init__(self, leases: Mapping[int, Lease], is_alone: bool) -> None:
        self._leases = leases
        self._is_alone = is_alone
        self._waits: dict[Lease, str] = {}
        self._unparsed: dict[Lease, int] = {}
        self._order = itertools.count(1)
        self._is_changed = False
        self._search_at = -math.inf
        self._found: dict[str, Deadlock] = {}
        self._since: dict[str, float] = {}
        self.entries: dict[str, Entry] = {}

    def note(self, lease: Lease, waits: str | None) -> None:
        """With `is_alone`, a run that only opens or ends can make or break a cycle too."""
        self._is_changed |= self._is_alone
        if waits == self._waits.get(lease):
            return
        self._is_changed = True
        if waits is None:
            del self._waits[lease]
            self._unparsed.pop(lease, None)
            self.entries.pop(lease.run.id, None)
        else:
            self._waits[lease], self._unparsed[lease] = waits, next(self._order)

    def lasting(self, now: float) -> Iterator[Deadlock]:
        """Each deadlock once, when it has stood long enough."""
        if self._is_changed:
            if now < self._search_at:
                return
            began = time.thread_time()
            self._search(now)
            spent = time.thread_time() - began
            self._search_at = now + max(_SEARCH_SECONDS, spent / _TIME_SHARE_MAX)
        for key, since in self._since.items():
            if now - since >= CONFIRM_MS / 1000:
                self._since[key] = math.inf
                yield self._found[key]

    def _search(self, now: float) -> None:
        self._is_changed = False
        while self._unparsed:
            lease, order = self._unparsed.popitem()
            raw = f"{order} {self._waits[lease]}".encode(errors="replace")
            self.entries[lease.run.id] = Entry.parse(lease.run.id.encode(), raw)
        live_runs: dict[str, list[str]] = defaultdict(list)
        for lease in self._leases.values() if self._is_alone else ():
            live_runs[lease.run.options.id].append(lease.run.id)
        self._found = deadlocks_among(self.entries, live_runs)
        self._since = {key: self._since.get(key, now) for key in self._found}
