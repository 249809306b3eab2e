"""Ends the tree: CONT and TERM, and KILL only if a time for it was given."""

import signal

import psutil

from session_watchdog.supervisor.tree import Tree, send

# A process that appears after the TERM is probably part of the clean-up, and gets time for that.
_NEWCOMER_SECONDS = 2.0
_LOOK_SECONDS_MAX = 1.0


class Stopping:
    def __init__(self, tree: Tree, now: float, kill_after: float) -> None:
        self._tree = tree
        self._began = self._look_at = now
        self._kill_at = now + kill_after
        self._term_at = dict.fromkeys(tree.members(), now)
        self._told: set[psutil.Process] = set()

    def advance(self, now: float) -> bool:
        """Returns whether the whole tree has ended."""
        if now < self._look_at:
            return False
        self._look_at = now + min((now - self._began) / 20, _LOOK_SECONDS_MAX)
        members = self._tree.members()
        self._term_at = {each: self._term_at.get(each, now + _NEWCOMER_SECONDS) for each in members}
        due = [each for each in members if self._term_at[each] <= now and each not in self._told]
        self._told = self._told.intersection(members).union(due)
        # TERM is pending before a stopped process wakes, so it does no more work in between.
        send(due, signal.SIGTERM)
        send(due, signal.SIGCONT)
        if members and now >= self._kill_at:
            send(members, signal.SIGKILL)
        elif now < self._kill_at:
            self._look_at = min(self._look_at, self._kill_at)
        # One reading can miss the child of a process that forked and exited during it.
        return not members and self._tree.status is not None and not self._tree.members()
