"""The time left to a guarded call, as the call and the guards nested in it read it."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from weakref import WeakSet

from agents_sdk._session.session import current_session


@dataclass(eq=False)
class Deadline:
    clock: Callable[[], float]
    at: float
    errors: WeakSet[Exception] = field(default_factory=WeakSet)
    """What the guards nested in an attempt have raised because of its deadline."""

    def left(self) -> float:
        return max(self.at - self.clock(), 0.0)


_attempts: ContextVar[tuple[Deadline, ...]] = ContextVar("agents_sdk.attempts", default=())


def time_left() -> float:
    """Seconds until the calling attempt, step or session times out, or `math.inf`."""
    return min([current_session().remaining(), *(each.left() for each in _attempts.get())])


def binding_attempt() -> Deadline | None:
    """The attempt that sets `time_left`, unless a step or the session does."""
    nearest = min(_attempts.get(), key=Deadline.left, default=None)
    return nearest if nearest and current_session().remaining() >= nearest.left() else None


@contextmanager
def attempt_ending(deadline: Deadline) -> Iterator[None]:
    outer = _attempts.get()
    _attempts.set((*(each for each in outer if each.at < math.inf), deadline))
    try:
        yield
    finally:
        # A task that the call started keeps this context, but is not bound by a call that is over.
        deadline.at = math.inf
        if deadline in _attempts.get():
            _attempts.set(outer)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _attempts.set(()))
