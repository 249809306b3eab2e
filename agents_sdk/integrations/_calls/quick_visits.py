"""A shortcut for a stream whose deltas come fast, where a full visit for each would cost too much.

For a moment after real progress, an item that has the last delta's shape is taken for progress, and
its text is read later, with others. So a verdict may come that moment later, but never sooner.
"""

import asyncio
import math
from collections.abc import Callable
from threading import get_ident
from types import TracebackType
from typing import Any

from agents_sdk._model.run import current, current_scope
from agents_sdk._runtime.frames import frame_at
from agents_sdk._runtime.tasks import running_loop
from agents_sdk.integrations._calls.calls import Call, Visit

Matcher = Callable[[Any], Any]
"""Gives None for an item of another shape. Otherwise its text is at index 1, as in a `Match`."""

_TRUSTED_SECONDS = 0.1
_set_scope = current.set


class QuickVisit(Visit):
    """Skips what a `Visit` works out, while all is as it was for the read before."""

    __slots__ = ("_has_taken", "_is_claimed", "_is_quick", "_match", "_strand", "_texts", "_until")

    _call: Call

    def __init__(self, call: Call, is_async: bool) -> None:
        super().__init__(call)
        # An async client may run under trio, where asking asyncio for its task raises.
        self._strand = asyncio.current_task if is_async and running_loop() else get_ident
        self._match: Matcher = lambda item: None
        self._until = -math.inf
        self._is_claimed = self._is_quick = self._has_taken = False
        self._texts: list[Any] = []

    def claim(self) -> Visit:
        """A visit remembers its reader's scope, so a stream's second reader gets another."""
        was_claimed, self._is_claimed = self._is_claimed, True
        return Visit(self._call) if was_claimed else self

    def trust(self, match: Matcher) -> None:
        """Just after an item that `match` fits was read in full. It must have been progress."""
        call = self._call
        if call.is_plainly_read():
            self._match, self._until = match, call.last + _TRUSTED_SECONDS

    def end_trust(self) -> list[Any]:
        """Returns the texts that it has taken."""
        texts, self._texts, self._until = self._texts, [], -math.inf
        return texts

    def __enter__(self) -> None:
        call = self._call
        run, parent = call.run, call.parent
        now = run.clock()
        if (
            now >= self._until
            or current_scope() is not parent
            or parent.closed
            or self._strand() != call.strand
        ):
            self._enter(frame_at(1))
            return
        self._is_quick, self._has_taken, self._before = True, False, parent
        call.visits.append(None)
        call.last, call.is_fresh = now, False
        # Listed before the lease is read: the keeper then sees the call, or we see its lease.
        run.scopes[call] = None
        _set_scope(call)
        if now + call.idle < run.deadline or run.needs_slow_path:
            run.mark_urgent()
        elif not run.is_changed:
            run.mark_changed()

    def takes(self, item: Any) -> bool:
        call = self._call
        run, parent = call.run, call.parent
        now = run.clock()
        if now >= self._until or run.needs_slow_path or call.closed or parent.closed:
            return False
        if not (self._is_quick or current_scope() is parent) or not (found := self._match(item)):
            return False
        self._texts.append(found[1])
        parent.last = call.last = call.parked_at = now
        self._has_taken = call.is_fresh = True
        return True

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        is_done, self._is_quick = self._is_quick and self._has_taken, False
        if not is_done:
            super().__exit__(kind, error, _)
            return
        call = self._call
        run, parent = call.run, call.parent
        call.visits.pop()
        run.scopes.pop(call, None)
        _set_scope(parent)
        if parent.last + parent.idle < run.deadline:
            run.mark_urgent()
