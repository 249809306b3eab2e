"""A shortcut for a stream whose deltas come fast, where a full visit for each would cost too much.

For a moment after real progress, a chunk that has the last delta's shape is taken for progress, and
its text is read later, with others. So a verdict may come that moment later, but never sooner.
"""

import math
from collections.abc import Callable
from re import Match

from agents_sdk._model.run import current, current_scope
from agents_sdk.integrations._calls.calls import Call

_TRUSTED_SECONDS = 0.1
_set_scope = current.set


class QuickReads:
    """`enter` and `leave` do what a `Visit` would, if all is as it was for the read before."""

    __slots__ = ("_call", "_match", "_strand", "_until", "texts")

    def __init__(self, call: Call, strand: Callable[[], object]) -> None:
        self._call, self._strand = call, strand
        self._match: Callable[[bytes], Match[bytes] | None] = lambda chunk: None
        self._until = -math.inf
        self.texts: list[bytes] = []
        """Those that it has taken, still escaped."""

    def begin(self, match: Callable[[bytes], Match[bytes] | None]) -> None:
        """In a full visit, just after a delta that was progress."""
        call = self._call
        if call.is_plainly_read():
            self._match, self._until = match, call.last + _TRUSTED_SECONDS

    def end(self) -> None:
        self._until = -math.inf

    def enter(self) -> bool:
        call = self._call
        run = call.run
        now = run.clock()
        if now >= self._until or current_scope() is not call.parent or call.parent.closed:
            return False
        if self._strand() != call.strand:
            return False
        call.last = now
        # Listed before the lease is read: the keeper then sees the call, or we see its lease.
        run.scopes[call] = None
        _set_scope(call)
        if now + call.idle < run.deadline or run.needs_slow_path:
            run.mark_urgent()
        elif not run.is_changed:
            run.mark_changed()
        return True

    def leave(self, chunk: bytes) -> bool:
        """Returns False if the chunk needs a full visit, which then parks the call."""
        call = self._call
        run, parent = call.run, call.parent
        now = run.clock()
        _set_scope(parent)
        found = self._match(chunk)
        if found is None or now >= self._until or run.needs_slow_path or call.closed:
            return False
        self.texts.append(found[1])
        parent.last = call.last = call.parked_at = now
        run.scopes.pop(call, None)
        if now + parent.idle < run.deadline:
            run.mark_urgent()
        return True
