"""Under `recover`, what a model is told of a tool that stalled, and of a loop of calls."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from agents_sdk._errors import StepStalled
from agents_sdk._model.repeats import WARN_AT_TURN
from agents_sdk._model.run import Run

# Not "cancelled" or "failed", which a model takes as leave to try again.
STALLED = (
    "This tool call stalled and was stopped, and its outcome is unknown. It may or may not have"
    " taken effect, so check before you repeat it."
)
_NUDGE = (
    "[Note: this same call has now given the same result {} times. Try something else, or answer"
    " with what you have. If you are waiting for a change, say so and do not poll.]"
)

_undelivered: WeakKeyDictionary[Run, dict[str, str]] = WeakKeyDictionary()


class ToolStalled(StepStalled):
    """Its message is meant for a model."""

    def __str__(self) -> str:
        return STALLED


class Answers(NamedTuple):
    """How to speak to the model through one library's tool results."""

    failed: Callable[[str], Any] | None
    """Returns the library's error result with this text, or raises its error that becomes one.
    None if the program itself called the tool, and must get `StepStalled`."""
    noted: Callable[[Any, str], Any] = lambda result, note: None
    """Returns a copy of the result with the note at its end, or None if it has no place for one."""


def turns_of(run: Run) -> int:
    return run.limits.repeats.turns if run.limits.repeats else 0


def note_repeat(run: Run, tool: str, turns_before: int) -> None:
    """After a call was recorded. The nudge comes with the warning, or a turn before the abort."""
    turn = max(min(WARN_AT_TURN, run.options.max_repeats - 1), 2)
    is_due = run.options.recover and turns_before < turn <= turns_of(run)
    if is_due and not (run.is_observed or run.holder.is_observed()):
        _undelivered[run] = {tool: _NUDGE.format(turns_of(run))}


def with_nudge(run: Run, tool: str, result: Any, noted: Callable[[Any, str], Any]) -> Any:
    """None if no nudge is due. One that does not fit waits for the client's next request."""
    note = _undelivered.get(run, {}).get(tool)
    if note is None or (amended := noted(result, note)) is None:
        return None
    _undelivered.pop(run, None)
    return amended


def text_with_note(result: object, note: str) -> str | None:
    """For a tool whose result the model gets as it is only if that is text."""
    return f"{result}\n\n{note}" if isinstance(result, str) else None


def with_text(content: object, note: str, kind: str = "text") -> object:
    """For the two shapes that providers take: a string, or a list of blocks."""
    if isinstance(content, str):
        return f"{content}\n\n{note}"
    return [*content, {"type": kind, "text": note}] if isinstance(content, list) else None
