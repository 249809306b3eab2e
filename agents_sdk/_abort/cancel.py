"""Stops a task by cancelling it from its own loop, where it is certainly suspended."""

from agents_sdk._abort.stop import CANCEL_MESSAGE, Stop
from agents_sdk._inspect.frames import await_chain
from agents_sdk._state import Run, Task


class Canceller:
    def __init__(self, run: Run, stop: Stop) -> None:
        self._run = run
        self._stop = stop
        self.asked_at: float | None = None
        """Set while the loop has yet to run our callback."""

    def ask(self, task: Task, now: float, inside_block: bool) -> None:
        if self.asked_at is not None or not self._stop.due(task, now):
            return
        self.asked_at = now
        try:
            task.get_loop().call_soon_threadsafe(self._cancel, task, inside_block)
        except RuntimeError:  # The loop is closed, and the task will never run again.
            self.asked_at = None

    def _cancel(self, task: Task, inside_block: bool) -> None:
        run, stop = self._run, self._stop
        self.asked_at = None
        now = run.clock()
        if run.shields or not stop.due(task, now):
            return
        if inside_block and (run.closed or not self._is_in_block(task)):
            return
        before = task.cancelling()
        if task.cancel(CANCEL_MESSAGE):
            stop.told[task] = now
            stop.cancelling_before.setdefault(task, before)
            stop.cancels[task] = stop.cancels.get(task, 0) + 1

    def _is_in_block(self, task: Task) -> bool:
        generator = self._run.generator
        return generator is None or generator in await_chain(task)
