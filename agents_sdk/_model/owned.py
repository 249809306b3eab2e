"""The part of a run that lists the work it has started, that of its child sessions too."""

import weakref
from collections.abc import Sequence
from typing import Any

from agents_sdk._model.strands import Task

_PRUNE_AT_MIN = 64


class OwnedWork:
    """Any thread that starts or ends work changes it, each time by one atomic store.

    The entries of `work` are those of `work.py`, which refer back to the run.
    """

    waited_for: Sequence[Any] = ()
    """What the block was waiting for when an exception ended it."""
    was_abandoned = False
    """The block's caller went away, so nobody wants the results of its jobs."""
    in_thread: object = None
    """The plain thread through which alone the run has a parent."""
    _prune_at = _PRUNE_AT_MIN

    def __init__(self) -> None:
        self.tasks: dict[weakref.ref[Task], None] = {}
        self.work: dict[Any, None] = {}

    def __bool__(self) -> bool:
        return bool(self.tasks or self.work)

    def add_task(self, task: Task) -> None:
        tasks = self.tasks
        tasks[weakref.ref(task, tasks.pop)] = None

    def add(self, started: Any) -> None:
        work = self.work
        work[started] = None
        if len(work) >= self._prune_at:
            for each in [each for each in list(work) if each.can_be_forgotten()]:
                work.pop(each, None)
            self._prune_at = 2 * len(work) + _PRUNE_AT_MIN

    def remove(self, started: object) -> None:
        self.work.pop(started, None)

    def note_broken_wait(self, waited_for: Sequence[Any], was_abandoned: bool = False) -> None:
        """From the block's thread, as an exception ends it."""
        self.waited_for, self.was_abandoned = waited_for, was_abandoned

    def note_thread(self, thread: object) -> None:
        """From the block's thread, as it enters."""
        self.in_thread = thread

    def let_go(self) -> None:
        self.waited_for, self.in_thread = (), None
        if self.tasks or self.work:
            self.tasks, self.work = {}, {}
