"""What the flags of `run --instrument` ask of a session."""

import math

from agents_sdk._model.budget import Budget
from agents_sdk._model.run import Options
from agents_sdk.wire import Json


def options_of(id: str, plan: Json, idle: float = math.inf, timeout: float = math.inf) -> Options:
    amounts = {name: each for name, each in plan.get("budget", {}).items() if each is not None}
    return Options(
        id,
        idle=idle,
        timeout=timeout,
        max_repeats=plan.get("max_repeats") or math.inf,
        budget=Budget(**amounts) if amounts else None,
        recover=plan.get("recover", 0),
    )
