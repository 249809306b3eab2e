"""Chooses, for each verdict, between aborting and only alerting."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from agents_sdk.wire import Json
from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.records import BadRecord, Run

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

    @classmethod
    def parse(cls, facts: Json) -> "Rule":
        """An action from a later release is taken as the milder one."""
        labels = records.optional(facts, "labels", dict) or {}
        return cls(
            "abort" if facts.get("action") == "abort" else "alert",
            tuple(records.each(facts, "services", str)),
            tuple(records.each(facts, "reasons", str)),
            {name: records.checked(value, str, "labels") for name, value in labels.items()},
        )

    def matches(self, run: Run, reason: str) -> bool:
        # A silent process may only be cut off from Redis, so a rule must name that reason to match
        # it.
        if reason not in self.reasons and (self.reasons or reason == "process_silent"):
            return False
        service = run.holder.service or ""
        return (not self.services or any(is_like(service, each) for each in self.services)) and all(
            name in run.labels and is_like(run.labels[name], pattern)
            for name, pattern in self.labels.items()
        )


def is_like(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))


@dataclass(frozen=True)
class Policy:
    rules: tuple[Rule, ...] = ()
    """The first that matches decides."""
    observe: bool = False
    aborts_per_second: float | None = None

    def aborts(self, run: Run, reason: str) -> bool:
        return not (self.observe or run.observe) and self._rules_abort(run, reason)

    def would_abort(self, run: Run, reason: str) -> bool:
        """Whether only observe mode, the daemon's or the session's own, spares the run."""
        can_abort = run.session_id is not None and not run.is_handed_over
        return (self.observe or run.observe) and can_abort and self._rules_abort(run, reason)

    def _rules_abort(self, run: Run, reason: str) -> bool:
        for rule in self.rules:
            if rule.matches(run, reason):
                return rule.action == "abort"
        return reason != "process_silent"

    def as_json(self) -> Json:
        rules = [{**vars(each), "labels": dict(each.labels)} for each in self.rules]
        return {"rules": rules, "observe": self.observe, "abortsPerSecond": self.aborts_per_second}

    @classmethod
    def parse(cls, facts: Json) -> "Policy":
        cap = facts.get("abortsPerSecond")
        if cap is not None and not (type(cap) in (int, float) and 0 < cap < 1e300):
            raise BadRecord("`abortsPerSecond` is not a number above 0")
        rules = tuple(map(Rule.parse, records.each(facts, "rules", dict)))
        return cls(rules, records.optional(facts, "observe", bool) or False, cap)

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
