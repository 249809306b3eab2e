"""Named checks that must all pass, in the same round, before a stage acts."""

import math
import reprlib
import time
from collections.abc import Callable, Mapping

from agents_sdk._session.steps import Wait
from agents_sdk._snapshot.masking import shown
from agents_sdk.workflow._callers import Caller, Misuse
from agents_sdk.workflow._checkpoints.phases import Phase, Phases
from agents_sdk.workflow._errors import PreflightFailed

Checks = Mapping[str, Callable[[], object]]

TIMEOUT_DEFAULT = 300.0
_PAUSE_SECONDS_FIRST, _PAUSE_SECONDS_MAX = 0.05, 2.0


async def wait_until_met(
    caller: Caller, phases: Phases, key: str, checks: Checks, timeout: float
) -> None:
    session, name, give_up_at = caller.session, f"{key}: pre-flight", time.monotonic() + timeout
    with session.step(name):
        unmet = await _unmet(caller, checks)
    if not unmet:
        return
    pause = _PAUSE_SECONDS_FIRST
    # Each check that returns is progress, so this wait keeps an idle limit, for one that hangs.
    with Wait(session._run, name, math.inf, caller.scope.idle + _PAUSE_SECONDS_MAX):
        while unmet:
            phases.move(Phase.BLOCKED_WAITING, unmet=unmet)
            if (left := give_up_at - time.monotonic()) <= 0:
                raise PreflightFailed(key, unmet)
            await caller.sleep(min(pause, left))
            pause = min(2 * pause, _PAUSE_SECONDS_MAX)
            unmet = await _unmet(caller, checks)
    phases.move(Phase.INSPECTING)


async def _unmet(caller: Caller, checks: Checks) -> dict[str, str]:
    unmet = {}
    for name, check in checks.items():
        if why := await objection(caller, check):
            unmet[name] = why
        caller.session.touch()
    return unmet


async def objection(caller: Caller, judge: Callable[..., object], *arguments: object) -> str | None:
    """Why a check or a verifier does not agree. One that cannot look does not."""
    try:
        answer = await caller.call(judge, *arguments)
        return None if answer else f"returned {reprlib.repr(answer)}"
    except Misuse:
        raise
    except Exception as error:
        return f"raised {type(error).__name__}: {shown(str(error), 256)}"
