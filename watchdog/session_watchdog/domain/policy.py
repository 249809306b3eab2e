"""Chooses, for each verdict, between aborting and only alerting."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from session_watchdog.domain.records import Run

VERDICT_REASONS = (
    "process_silent",
    "wait_cycle",
    "loop_blocked",
    "session_timeout",
    "step_timeout",
    "wait_timeout",
    "exit_timeout",
    "no_progress",
    "repetition",
)


@dataclass(frozen=True)
class Rule:
    """Matches a verdict if every field that is set does. Services and labels take `*` and `?`."""

    action: Literal["abort", "alert"]
    services: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)

    def matches(self, run: Run, reason: str) -> bool:
        # A silent process may only be cut off from Redis, so a rule must name that reason to match
        # it.
        if reason not in self.reasons and (self.reasons or reason == "process_silent"):
            return False
        service = run.holder.service or ""
        return (not self.services or any(_like(service, each) for each in self.services)) and all(
            name in run.labels and _like(run.labels[name], pattern)
            for name, pattern in self.labels.items()
        )


def _like(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))


@dataclass(frozen=True)
class Policy:
    rules: tuple[Rule, ...] = ()
    """The first that matches decides."""
    observe: bool = False
    aborts_per_second: float | None = None

    def aborts(self, run: Run, reason: str) -> bool:
        if self.observe or run.observe:
            return False
        rule = next((each for each in self.rules if each.matches(run, reason)), None)
        return rule.action == "abort" if rule else reason != "process_silent"

    def __str__(self) -> str:
        if self.observe:
            return "observe, never abort"
        count = len(self.rules)
        rules = f"{count} rule{'s' * (count > 1)}" if count else "default rules"
        cap = self.aborts_per_second
        return rules if cap is None else f"{rules}, at most {cap:g} aborts a second"


class AbortAllowance:
    """A token bucket that holds one second's worth, and at least one abort."""

    def __init__(self) -> None:
        self._tokens = 0.0
        self._filled_at: float | None = None

    def available(self, per_second: float, now: float) -> int:
        size = max(per_second, 1.0)
        gained = size if self._filled_at is None else (now - self._filled_at) * per_second
        self._tokens, self._filled_at = min(self._tokens + gained, size), now
        return int(self._tokens)

    def spend(self, count: int) -> None:
        self._tokens -= count
