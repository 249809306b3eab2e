"""The part of a run that only describes it, for events, snapshots and warnings."""

from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Protocol

from agents_sdk._errors import StallWarning
from agents_sdk._model.parts import own_dict
from agents_sdk.wire import Json

DEAD_TASKS_MAX = 16
_NO_NOTES: Mapping[str, object] = MappingProxyType({})


class GuardedCall(Protocol):
    is_over: bool

    def facts(self) -> Json:
        """For the snapshot. The keeper calls it, so it takes no lock and runs no user's code."""


class Diagnostics:
    """The session's threads change it, and the keeper reads it without a lock."""

    doing: str | None = None
    """What the latest `touch(step)` named."""
    doing_since = 0.0
    steps_untracked = 0
    phase: str | None = None
    unmet: tuple[str, ...] = ()
    """The pre-flight checks that keep it in the phase `BLOCKED_WAITING`."""
    trace_id: str | None = None
    last_output: Callable[[], list[str]] | None = None
    """Under `session-watchdog run`: the program's last lines, masked."""
    _end_trace: Callable[[], None] | None = None
    # Tuples, which most runs never replace. Empty lists would be work for the garbage collector.
    dead_tasks: tuple[Json, ...] = ()
    warning_callbacks: tuple[Callable[[StallWarning], object], ...] = ()
    warnings_due: tuple[StallWarning, ...] = ()
    guarded_calls: Collection[GuardedCall] = ()
    notes: Mapping[str, object] = _NO_NOTES

    def notes_to_change(self) -> dict[str, object]:
        return own_dict(self, "notes")

    def name_work(self, name: str, now: float) -> None:
        self.doing, self.doing_since = name, now

    def count_untracked_step(self) -> None:
        self.steps_untracked += 1

    def show_phase(self, phase: str | None, unmet: tuple[str, ...]) -> None:
        self.unmet, self.phase = unmet, phase

    def join_trace(self, trace_id: str, end: Callable[[], None] | None = None) -> None:
        self.trace_id, self._end_trace = trace_id, end

    def end_trace(self) -> None:
        if (end := self._end_trace) is not None:
            self._end_trace = None
            end()

    def show_output(self, last_output: Callable[[], list[str]]) -> None:
        self.last_output = last_output

    def remove_note(self, name: str) -> None:
        self.notes_to_change().pop(name, None)

    def add_dead_task(self, facts: Json) -> None:
        self.dead_tasks = (*self.dead_tasks[1 - DEAD_TASKS_MAX :], facts)

    def list_call(self, call: GuardedCall) -> None:
        own_dict(self, "guarded_calls")[call] = None

    def unlist_call(self, call: GuardedCall) -> None:
        own_dict(self, "guarded_calls").pop(call, None)

    def add_warning_callback(self, callback: Callable[[StallWarning], object]) -> None:
        self.warning_callbacks += (callback,)

    def add_warning(self, warning: StallWarning) -> None:
        self.warnings_due += (warning,)

    def take_warning(self) -> StallWarning | None:
        """From the keeper."""
        due, self.warnings_due = self.warnings_due, self.warnings_due[1:]
        return due[0] if due else None

    def let_go(self) -> None:
        self.dead_tasks = self.warning_callbacks = ()
        if self.notes:
            self.notes_to_change().clear()
