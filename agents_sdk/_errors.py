"""What a session's code is told when something is wrong."""

from dataclasses import dataclass


class _Stopped(Exception):
    def __init__(
        self,
        session_id: str,
        reason: str,
        step: str | None = None,
        stuck_at: str | None = None,
        incident_id: str | None = None,
    ) -> None:
        # All of them go to `args`, so that the exception survives pickling between processes.
        super().__init__(session_id, reason, step, stuck_at, incident_id)
        self.session_id = session_id
        self.reason = reason
        self.step = step
        self.stuck_at = stuck_at
        self.incident_id = incident_id


class SessionAborted(_Stopped):
    """Raised at the end of a session's `with` block once the watchdog has stopped it."""

    def __str__(self) -> str:
        step = f" in step {self.step!r}" if self.step else ""
        place = f" at {self.stuck_at}" if self.stuck_at else ""
        return (
            f"session {self.session_id!r} was aborted for {self.reason}{step}{place}"
            f" (incident {self.incident_id})"
        )


class StepStalled(_Stopped):
    """Under `recover`, raised at the end of a step's block once only that step was stopped."""

    def __str__(self) -> str:
        place = f" at {self.stuck_at}" if self.stuck_at else ""
        return (
            f"step {self.step!r} stalled{place} and was stopped, so its outcome is unknown"
            f" ({self.reason}, incident {self.incident_id})"
        )


class Abort(BaseException):
    """The abort while it is inside the block, where `except Exception` must not swallow it."""


@dataclass(frozen=True)
class StallWarning:
    """What an `on_warning` callback receives."""

    reason: str
    step: str | None
    stuck_at: str | None
    summary: str
