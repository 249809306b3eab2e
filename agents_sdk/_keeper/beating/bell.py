"""Hears commands on the keeper's thread, as soon as they are given."""

import math
import time

from agents_sdk._keeper.beating.line import Line
from agents_sdk._keeper.beating.link import Link
from agents_sdk._keeper.beating.outbox import CHUNK_ITEMS_MAX


class Bell:
    """Only a shortcut: the replies to beats carry the same commands."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.line: Line | None = None
        self._replies_due = 0
        self._lost_at = math.inf

    def use(self, line: Line) -> None:
        """The link's listener gives one, and another whenever that is lost."""
        self.line, self._replies_due = line, 0

    def commands(self) -> list[bytes]:
        """Those that have come since the last call."""
        if (line := self.line) is None:
            return []
        texts: list[bytes] = []
        try:
            for reply in line.replies():
                self._replies_due -= 1
                # BLPOP, the second of the two calls, names its key first.
                texts += (reply or [])[0 if self._replies_due else 1 :]
            self._listen(line)
        except OSError:
            self.hang_up()
            self._link.lose_bell(line)
        return texts

    def hang_up(self) -> None:
        line, self.line = self.line, None
        if line is not None:
            line.hang_up()

    def _listen(self, line: Line) -> None:
        link, now = self._link, time.monotonic()
        link.check_node(line)
        line.flush()
        if not self._replies_due:
            self._replies_due, self._lost_at = 2, now + link.bell_wait + link.timeout
            line.ask(("LPOP", link.bell, CHUNK_ITEMS_MAX), ("BLPOP", link.bell, link.bell_wait))
        elif now >= self._lost_at:
            raise TimeoutError
