"""Why a stage or a plan did not complete. Each survives pickling between processes."""

from collections.abc import Mapping
from typing import Any


class CheckpointError(Exception):
    """The store cannot be used, or a result cannot be stored."""


class Superseded(CheckpointError):
    """A newer run of the session id has used the store, so this run must stop."""


class AmbiguousSession(CheckpointError):
    """Several programs have stored a session of this id, and this one names no service."""


class IllegalMove(RuntimeError):
    """The state machine has no such move between phases."""


class VerificationFailed(Exception):
    """The stage's verifier did not agree, so its result was not stored."""


class PreflightFailed(Exception):
    """The wait ended with checks still unmet. `unmet` maps the name of each to why."""

    def __init__(self, key: str, unmet: Mapping[str, str]) -> None:
        super().__init__(key, unmet)
        self.key = key
        self.unmet = unmet

    def __str__(self) -> str:
        reasons = "; ".join(f"{name!r} {why}" for name, why in self.unmet.items())
        return f"Stage {self.key!r} was not dispatched, since its checks are unmet: {reasons}."


class PlanFailed(Exception):
    """Some stages raised `errors`, those that depend on them were `skipped`, the rest are done."""

    def __init__(
        self, errors: Mapping[str, Exception], skipped: list[str], results: dict[str, Any]
    ) -> None:
        super().__init__(errors, skipped, results)
        self.errors = errors
        self.skipped = skipped
        self.results = results

    def __str__(self) -> str:
        name, error = next(iter(self.errors.items()))
        return (
            f"Stage {name!r} failed with {type(error).__name__}: {error}"
            f" ({len(self.errors)} failed, {len(self.skipped)} skipped, {len(self.results)} done)."
            " Run the session again to do what is missing."
        )


class PathRefused(PermissionError):
    """The path does not lead into an allowed folder."""
