"""What the daemon asks the store to do, as plain data."""

from dataclasses import dataclass

from agents_sdk.wire import Json


@dataclass(slots=True)
class Opening:
    """The facts needed to open the incident, if Redis does not have it yet."""

    holder_id: str
    run_number: str
    summary: str


@dataclass(slots=True)
class Command:
    holder_id: str
    body: Json


@dataclass(slots=True)
class Change:
    """At most one event, with the incident and commands that go with it. It is idempotent."""

    subject: str
    """The id of the incident, snapshot, warning or request. The event's id derives from it."""
    head: Json | None = None
    base: Json | None = None
    """Not needed if Redis has the incident."""
    opening: Opening | None = None
    is_final: bool = False
    wants_export: bool = False
    command: Command | None = None
    later_command: Command | None = None
    """Held back until the cap on aborts lets it through."""
    late_ms: int | None = None
    """For a verdict: the time from its limit running out to the tick that found it."""


Guard = tuple[object, ...]
"""A precondition that apply.lua checks before a change: its name, then its arguments."""

Guarded = tuple[Guard, Change | None]
"""With no change, apply.lua only removes what the guard names, such as an unreadable report."""
