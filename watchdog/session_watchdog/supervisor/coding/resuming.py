"""Stops a stalled agent, waits, and starts it again in its own session."""

import math

from agents_sdk.lowlevel import GRACE_SECONDS, Stall
from agents_sdk.lowlevel.coding import backoff
from session_watchdog.supervisor.stopping import Stopping
from session_watchdog.supervisor.tree import Tree


class Resuming:
    def __init__(
        self, stall: Stall, command: list[str], tree: Tree, now: float, kill_after: float
    ) -> None:
        self.stall, self.command = stall, command
        self.stopping = Stopping(tree, now, kill_after)
        self._give_up_at = now + GRACE_SECONDS + (0 if kill_after == math.inf else kill_after)
        self._start_at = math.inf

    def is_due(self, now: float) -> bool:
        """Never while anything is left of the attempt before."""
        if self._start_at == math.inf:
            if self.stopping.advance(now):
                self._start_at = now + backoff(self.stall.number)
            elif now >= self._give_up_at:
                self.stall.give_up()
        return now >= self._start_at and not self.stall.is_settled
