"""How `control` reports problems. The command line and the web each show them in their own way."""

from collections.abc import Callable, Sequence

from session_watchdog.store.pages import Skipped

_SKIPPED_LISTED_MAX = 5

Warn = Callable[[str], object]
"""Takes a sentence about a problem that did not stop the call."""


class NotFound(Exception):
    """Nothing matches what the operator named. `hint` is a command that lists what exists."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


class OutcomeUnknown(Exception):
    """Redis failed after an order may have been sent."""

    def __init__(self, action: str, cause: Exception) -> None:
        super().__init__(f"The outcome is unknown: the agent may still get the {action} request.")
        self.cause = cause


def ignore(warning: str) -> None:
    """The `Warn` of a caller that has nowhere to show one."""


def warn_skipped(skipped: Sequence[Skipped], warn: Warn) -> None:
    for each in skipped[:_SKIPPED_LISTED_MAX]:
        warn(f"Skipped the record of {each.what}: {each.why}.")
    if len(skipped) > _SKIPPED_LISTED_MAX:
        warn(f"Skipped {len(skipped) - _SKIPPED_LISTED_MAX} more records that cannot be read.")
