"""The demo's scenarios, and the events that each must produce to pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from agents_sdk.wire import Json
from session_watchdog.domain.events import FINAL_SUMMARIES


@dataclass(frozen=True)
class Scenario:
    title: str
    story: str
    service: str
    """Also the name of its script in `agents`."""
    reason: str | None
    """None if it must be left alone."""
    is_saved: bool = False

    @property
    def is_killed(self) -> bool:
        return self.reason == "process_silent"

    @property
    def ending(self) -> str:
        if self.is_saved:
            return "step_recovered"
        return "session_lost" if self.is_killed else "session_aborted"


HEALTHY = Scenario(
    "Healthy agent",
    "It streams slowly, then polls for approval until the end.",
    "writer",
    None,
)
HUNG_AWAIT = Scenario(
    "Hung await",
    "The model's server takes the question and never answers.",
    "support",
    "no_progress",
)
BLOCKED_THREAD = Scenario(
    "Blocked thread",
    "A worker thread sits in a socket read that never returns.",
    "research",
    "no_progress",
)
STALLED_STEP = Scenario(
    "Stalled step",
    "A search hangs in a session that has recover=2.",
    "planner",
    "no_progress",
    is_saved=True,
)
WAIT_CYCLE = Scenario(
    "Wait cycle",
    "Two sessions take two locks in opposite order.",
    "billing",
    "wait_cycle",
)
TOOL_LOOP = Scenario(
    "Tool loop",
    "The same call gets the same result, again and again.",
    "coder",
    "repetition",
)
KILLED = Scenario(
    "Killed process",
    "It gets kill -9 in the middle of a step.",
    "indexer",
    "process_silent",
)
HANGS = (HUNG_AWAIT, BLOCKED_THREAD, STALLED_STEP, WAIT_CYCLE, TOOL_LOOP, KILLED)


@dataclass(frozen=True)
class Result:
    scenario: Scenario
    events: Sequence[Json]
    """The events of its service, as the subscriber received them."""
    status: int | None
    """Its process's exit status, or None if that still runs."""

    def of(self, type: str) -> list[Json]:
        return [event for event in self.events if event["type"] == type]

    @property
    def verdict(self) -> Json | None:
        # The last: on a starved machine, a lease as short as the demo's can lapse and recover.
        return next(reversed(self.of("deadlock_detected")), None)

    @property
    def is_over(self) -> bool:
        """Whether the result is final."""
        if self.status is None:
            return False
        if self.scenario.is_killed:
            return self.status >= 0 or bool(self.of("session_lost"))
        if self.status != 0 or self.scenario.reason is None:
            return True
        types = {event["type"] for event in self.events}
        return not types.isdisjoint(FINAL_SUMMARIES) and any(
            t.startswith("snapshot_") for t in types
        )

    @property
    def problem(self) -> str | None:
        if self.scenario.reason is None:
            alerts = ", ".join(event["type"] for event in self.events)
            return f"it got {alerts}" if alerts else self._exit_problem()
        verdict, ending = self.verdict, self.scenario.ending
        if verdict is None:
            return "it was not caught"
        if verdict["reason"] != self.scenario.reason:
            return f"the reason should be {self.scenario.reason}"
        if [each["incidentId"] for each in self.of(ending)] != [verdict["incidentId"]]:
            return f"{ending} should follow, once"
        if self.scenario.is_killed:
            return None
        if not (verdict["stuckAt"] or "").startswith(f"{self.scenario.service}.py:"):
            return "its own line was not named"
        if not self.of("snapshot_exported"):
            return "no snapshot was exported"
        return self._exit_problem()

    def _exit_problem(self) -> str | None:
        if self.status is None:
            return "its process did not finish"
        return f"its process exited with status {self.status}" if self.status else None
