"""A stall that an external session's owner mends by starting its subject again."""

from collections.abc import Callable
from dataclasses import dataclass

RECOVERABLE = "no_progress", "wait_timeout"


@dataclass(eq=False)
class Stall:
    """Its incident stays open until the owner settles it, or the session is aborted."""

    incident_id: str
    reason: str
    step: str | None
    number: int
    """From 1."""
    _tell_keeper: Callable[[], None]
    is_saved: bool = False
    is_settled: bool = False

    def save(self) -> None:
        """The stalled work has stopped, and the subject goes on."""
        self.is_saved = True
        self.give_up()

    def give_up(self) -> None:
        """The session is aborted, in the same incident."""
        self.is_settled = True
        self._tell_keeper()
