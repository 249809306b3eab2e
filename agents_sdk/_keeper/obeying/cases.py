"""What the keeper holds about a run while an incident of it is open."""

import math
from dataclasses import dataclass, field

from agents_sdk._abort.ladder import Ladder
from agents_sdk._keeper.obeying.lone_cancel import LoneCancel
from agents_sdk._keeper.obeying.recovery import Recovery
from agents_sdk._model.abort import Stop
from agents_sdk._model.run import Run
from agents_sdk.wire import Json


@dataclass(slots=True)
class Incident:
    id: str
    cause: Json
    condition: str | None
    """The key of the limit or cycle that was judged. The incident lasts while that holds."""
    stall: int | None
    """Which of the run's stalls it is about, if it is about one."""
    is_observed: bool = False
    is_put_off: bool = False
    """Its abort came during a reprieve or a shield, and waits for the end of that."""
    shielded_at: float = math.inf
    lapsed_at: float = math.inf
    """When its condition was first seen to hold no more."""
    taken: Json | None = None
    """The snapshot, if the spender took it."""

    def stop(self, grace: float) -> Stop:
        cause = self.cause
        return Stop(cause["reason"], cause.get("step"), cause.get("stuckAt"), self.id, grace)


@dataclass(slots=True)
class Case:
    """All that is open about one run."""

    incidents: dict[str, Incident] = field(default_factory=dict)
    cancel: LoneCancel | None = None
    """Until a ladder takes over."""
    ladder: Ladder | None = None
    fail_at: float = math.inf
    failure: Json | None = None
    cascade_at: float = 0.0
    children: set[Run] = field(default_factory=set)
    recoveries: dict[str, Recovery] = field(default_factory=dict)
    """By incident."""
