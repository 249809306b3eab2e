"""The part of a run that bears on its verdict, beside the times that its scopes hold."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from agents_sdk._model.client import Client
from agents_sdk._model.parts import own_dict
from agents_sdk._model.repeats import WARN_AT_TURN, Repeats, Repetition
from agents_sdk._model.strands import Strand


@dataclass
class LockFacts:
    key: str
    """Names the lock in this process or, after `shared:`, in the whole namespace."""
    slots: int | None
    """How many may hold it at once, if that is known."""
    holders: dict[Hold, None] = field(default_factory=dict)
    changes: int = 0

    def count_bare_holders(self) -> None:
        """From the keeper, before it trusts `slots`."""


@dataclass(eq=False)
class Hold:
    lock: LockFacts
    strand: Strand


class Limits:
    """Each method says who calls it. The keeper reads all of it without a lock."""

    holds: Collection[Hold] = ()
    repeats: Repeats | None = None
    repeat_warning: Repetition | None = None
    repeated: Repetition | None = None
    """Set once a cycle of calls has reached `max_repeats`."""
    is_in_graph = False
    """Whether it, or a child, has ever waited for a session or a lock."""
    froze_process = False
    """Its own code held the GIL, so a freeze of the process earns it no credit."""
    has_handed_over = False
    """Its block left all its remaining work to run on purpose, so a stall is only reported."""
    on_progress: Callable[[], None] | None = None
    client: Client | None = None
    """Whose request it serves. A wait for a slow client is not idleness."""
    background_idle: float | None = None
    """Once its request has been answered, the idle limit of the work that goes on."""

    def add_call(
        self, tool: str, digest: object, most: float, where: Callable[[], tuple[float, str | None]]
    ) -> bool:
        """From the session's threads. Returns whether the keeper has news of a repetition."""
        repeats = self.repeats = self.repeats or Repeats()
        before = repeats.turns
        repeats.add(tool, digest)
        warns = before < WARN_AT_TURN <= repeats.turns
        is_over = repeats.turns >= most
        if warns or (is_over and self.repeated is None):
            repetition = Repetition(repeats.turns, repeats.tools, *where())
            if warns:
                self.repeat_warning = repetition
            if is_over and self.repeated is None:
                self.repeated = repetition
            return True
        return self.repeated is not None and not is_over

    def take_repeat_warning(self) -> Repetition | None:
        """From the keeper."""
        warning = self.repeat_warning
        if warning is not None:
            self.repeat_warning = None
        return warning

    def forget_broken_cycle(self, most: float) -> bool:
        """From the keeper. Returns whether the calls had been repeating, and no longer do."""
        is_broken = bool(self.repeated and self.repeats and self.repeats.turns < most)
        if is_broken:
            self.repeated = None
        return is_broken

    def hold(self, hold: Hold) -> None:
        """From the thread that has taken the lock."""
        own_dict(self, "holds")[hold] = None

    def release(self, hold: Hold) -> None:
        own_dict(self, "holds").pop(hold, None)

    def serve(self, client: Client | None) -> None:
        """From the block's thread, as it enters and leaves."""
        self.client = client

    def go_to_background(self, idle: float) -> None:
        """From the thread that has sent the response."""
        self.background_idle = idle

    def start_turn(self) -> None:
        """From the session's threads. A user who asks the same again rightly gets the same."""
        if self.repeats is not None:
            self.repeats.forget()

    def join_graph(self) -> None:
        """From any thread."""
        self.is_in_graph = True

    def blame_for_freeze(self, is_to_blame: bool) -> None:
        """From the main thread's signal handler, and from the keeper to take it back."""
        self.froze_process = is_to_blame

    def hand_over(self, is_handed_over: bool) -> None:
        """From the keeper."""
        self.has_handed_over = is_handed_over

    def call_at_progress(self, callback: Callable[[], None] | None) -> None:
        """From the session's threads. It is called only while the run awaits progress."""
        self.on_progress = callback

    def let_go(self) -> None:
        self.repeats = self.client = None
