"""Named checks that must all pass, in the same round, before a stage acts."""

import reprlib
import time
from collections.abc import Callable, Mapping

from agents_sdk._session import Session
from agents_sdk._snapshot.masking import shown
from agents_sdk.workflow._errors import PreflightFailed
from agents_sdk.workflow._means import Means, Misuse
from agents_sdk.workflow._phases import Phase, Phases

Checks = Mapping[str, Callable[[], object]]

TIMEOUT_DEFAULT = 300.0
_PAUSE_SECONDS_FIRST, _PAUSE_SECONDS_MAX = 0.05, 2.0
# The declared wait outlasts ours, so that the watchdog steps in only if a check itself hangs.
_LAST_ROUND_SECONDS = 60.0


async def wait_until_met(
    session: Session, means: Means, phases: Phases, key: str, checks: Checks, timeout: float
) -> None:
    name, give_up_at = f"{key}: pre-flight", time.monotonic() + timeout
    with session.step(name):
        unmet = await _unmet(session, means, checks)
    if not unmet:
        return
    pause = _PAUSE_SECONDS_FIRST
    with session.waiting(name, timeout=timeout + _LAST_ROUND_SECONDS):
        while unmet:
            phases.move(Phase.BLOCKED_WAITING, unmet=unmet)
            if (left := give_up_at - time.monotonic()) <= 0:
                raise PreflightFailed(key, unmet)
            await means.sleep(session, min(pause, left))
            pause = min(2 * pause, _PAUSE_SECONDS_MAX)
            unmet = await _unmet(session, means, checks)
    phases.move(Phase.INSPECTING)


async def _unmet(session: Session, means: Means, checks: Checks) -> dict[str, str]:
    unmet = {}
    for name, check in checks.items():
        if why := await objection(means, check):
            unmet[name] = why
        session.touch()
    return unmet


async def objection(means: Means, judge: Callable[..., object], *arguments: object) -> str | None:
    """Why a check or a verifier does not agree. One that cannot look does not."""
    try:
        answer = await means.call(judge, *arguments)
        return None if answer else f"returned {reprlib.repr(answer)}"
    except Misuse:
        raise
    except Exception as error:
        return f"raised {type(error).__name__}: {shown(str(error), 256)}"
