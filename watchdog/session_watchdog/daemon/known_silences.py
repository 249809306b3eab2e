"""The leader's copy of the silences."""

import asyncio
import math
from collections.abc import Callable

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.domain.silences import Silences
from session_watchdog.store.leader import Term
from session_watchdog.store.silences import read_silences

# Silences end by Redis's wall clock, which may be stepped.
_READ_SECONDS_MAX = 10.0


class KnownSilences:
    def __init__(
        self, clock: Callable[[], float], skip_record: Callable[[str, BadRecord], None]
    ) -> None:
        self._clock = clock
        self._skip_record = skip_record
        self._read_for: tuple[Term, bytes | None] | None = None
        self._ids: set[str] = set()
        self._good_until = math.inf
        self.in_force = Silences()
        self.changed = asyncio.Event()

    async def refresh(self, term: Term, version: bytes | None) -> None:
        """Reads them if one was added, removed or has ended. `version` is None if none ever was."""
        is_news = (term, version) != self._read_for
        if version is None and not self._ids:
            return
        if not is_news and self._clock() < self._good_until:
            return
        page = await read_silences(term.namespace)
        for what, why in page.skipped if is_news else ():
            self._skip_record(what, BadRecord(why))
        ids = {each.id for each in page.items}
        if is_news or ids != self._ids:
            self._read_for, self._ids, self.in_force = (term, version), ids, Silences(page.items)
            self.changed.set()
        seconds = min((each.left_ms / 1000 for each in page.items), default=math.inf)
        self._good_until = self._clock() + min(seconds, _READ_SECONDS_MAX)
