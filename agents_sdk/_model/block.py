"""The part of a run that says where its `with` block runs, and how that ended."""

import asyncio
from types import FrameType

from agents_sdk._model.strands import Task


class Block:
    """Only the thread that runs the block changes it, as it enters and leaves. Anyone may read."""

    thread = 0
    task: Task | None = None
    loop: asyncio.AbstractEventLoop | None = None
    cancelling_at_entry = 0
    generator: FrameType | None = None
    """The generator that the block is in, if it is in one."""
    package = ""
    """The package that opened the session, which is the user's code wherever it is installed."""
    failed = False
    """An exception ended it."""
    was_cut_short = False
    """That exception was an exit or a cancel, and no error of its own."""
    has_exited = False
    """Its exit has closed the run, and is through with its scopes."""
    has_left = False
    """It has ended, but its run stays open for work of its own that has not."""

    def enter(
        self, thread: int, task: Task | None, generator: FrameType | None = None, package: str = ""
    ) -> None:
        self.thread, self.generator, self.package = thread, generator, package
        if task is not None:
            self.task, self.loop = task, task.get_loop()
            self.cancelling_at_entry = task.cancelling()

    def count_as_users(self, package: str) -> None:
        self.package = package

    def fail(self, error: BaseException) -> None:
        self.failed, self.was_cut_short = True, not isinstance(error, Exception)

    def leave(self, has_left: bool = True) -> None:
        self.has_left = has_left

    def let_go(self, keeps_task: bool = False) -> None:
        """The keeper calls this too, once the run has closed."""
        self.generator = None
        if not keeps_task:
            self.task = None
