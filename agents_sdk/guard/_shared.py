"""State that threads and tasks share under a lock, and that a forked child can still use."""

import os
import threading
import weakref


class Shared:
    def __init__(self) -> None:
        # Held for a few stores, and never across a call or an await.
        self._lock = threading.RLock()
        _all.add(self)

    def _forget_other_threads(self) -> None:
        self._lock = threading.RLock()


_all: weakref.WeakSet[Shared] = weakref.WeakSet()


def _after_fork() -> None:
    for each in list(_all):
        each._forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
