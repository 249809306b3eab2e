"""The phases of a stage, as a checked state machine that `ps`, events and snapshots show."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self
from weakref import WeakKeyDictionary

from agents_sdk._model.run import Run
from agents_sdk._session.session import Session, current_session
from agents_sdk.wire import checked_name
from agents_sdk.workflow._errors import IllegalMove

UNMET_MAX = 32


class Phase(StrEnum):
    INIT = "INIT"
    INSPECTING = "INSPECTING"
    DISPATCHING = "DISPATCHING"
    VERIFYING = "VERIFYING"
    COMPLETED = "COMPLETED"
    BLOCKED_WAITING = "BLOCKED_WAITING"


_MOVES = {
    Phase.INIT: (Phase.INSPECTING,),
    Phase.INSPECTING: (Phase.DISPATCHING, Phase.BLOCKED_WAITING, Phase.VERIFYING),
    Phase.BLOCKED_WAITING: (Phase.INSPECTING, Phase.BLOCKED_WAITING),
    Phase.DISPATCHING: (Phase.VERIFYING,),
    Phase.VERIFYING: (Phase.COMPLETED, Phase.INSPECTING),
    Phase.COMPLETED: (),
}

_open: WeakKeyDictionary[Run, dict["Phases", None]] = WeakKeyDictionary()


class Phases:
    """One piece of work's way through the phases. The session shows it during the `with` block."""

    def __init__(self, session: Session | None = None) -> None:
        self._session = session or current_session()
        self._run: Run | None = None
        self._state: tuple[Phase, tuple[str, ...]] = Phase.INIT, ()

    @property
    def phase(self) -> Phase:
        return self._state[0]

    def move(self, phase: Phase | str, *, unmet: Iterable[str] = ()) -> None:
        """`unmet` names what a move to `BLOCKED_WAITING` waits for."""
        if phase not in _MOVES[self.phase]:
            legal = " or ".join(_MOVES[self.phase]) or "no other phase"
            raise IllegalMove(
                f"There is no move from {self.phase} to {phase}. It leads to {legal}."
            )
        names = checked_unmet([unmet] if isinstance(unmet, str) else unmet)
        if names and phase != Phase.BLOCKED_WAITING:
            raise IllegalMove(f"{phase} has no unmet checks. Move to BLOCKED_WAITING with them.")
        self._state = Phase(phase), names
        self._show()

    def __enter__(self) -> Self:
        if not self._session._run.closed:
            self._run = self._session._run
            _open.setdefault(self._run, {})[self] = None
            self._show()
        return self

    def __exit__(self, *_: object) -> None:
        if self._run is not None:
            _open[self._run].pop(self, None)
            # An aborted run keeps the phase that it was stopped in, for the events still to come.
            if self._run.stop is None:
                self._show()
            self._run = None

    def _show(self) -> None:
        """Of stages that overlap, a blocked one is shown before the latest."""
        run, seen = self._run, None
        # Again if another thread moved meanwhile, since it may have written before this one.
        while run and seen != (states := [each._state for each in list(_open[run])]):
            seen = states
            phases = [phase for phase, _ in states]
            latest = phases[-1].value if phases else None
            unmet = dict.fromkeys(name for _, names in states for name in names)
            phase = Phase.BLOCKED_WAITING.value if Phase.BLOCKED_WAITING in phases else latest
            run.diagnostics.show_phase(phase, tuple(unmet)[:UNMET_MAX])
            run.mark_urgent()


def checked_unmet(names: Iterable[str]) -> tuple[str, ...]:
    checked = tuple(checked_name("check's name", name) for name in names)
    if len(checked) > UNMET_MAX:
        raise ValueError(f"A stage takes {UNMET_MAX} checks, not {len(checked)}. Combine some.")
    return checked
