"""What the daemon asks the store to do, as plain data."""

from dataclasses import dataclass

from agents_sdk.wire import Json


@dataclass(slots=True)
class Opening:
    """Opens the incident if Redis does not have it."""

    holder_id: str
    run_number: str
    summary: str


@dataclass(slots=True)
class Command:
    holder_id: str
    body: Json


@dataclass(slots=True)
class Change:
    """At most one event, and what goes with it. Applying it twice does nothing more."""

    subject: str
    """The id of an incident, or of what else the event is about. The event's id derives from it."""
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
    """For a verdict: how long before the tick that found it its limit ran out."""


Guard = tuple[object, ...]
"""What must still be true for a change to apply: a word and its arguments, as in apply.lua."""

Guarded = tuple[Guard, Change | None]
"""With no change, the guard's subject is only cleared away."""
