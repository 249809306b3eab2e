"""What `run` was asked for, and the environment that this gives the command."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from agents_sdk import wire
from agents_sdk.lowlevel import IDLE_DEFAULT
from agents_sdk.wire import Json
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.supervision import DEFAULT_IDLE_VARIABLE, SOCKET_VARIABLE


@dataclass(frozen=True)
class Plan:
    command: tuple[str, ...]
    redis: RedisAddress
    namespace: str
    service: str
    session: str | None
    idle: float
    timeout: float
    kill_after: float
    pty: bool
    instrument: Json | None = None
    """For `--instrument`: the limits by kind, `max_repeats`, `budget` and `recover`."""


def environment_for(plan: Plan, folder: Path) -> dict[str, str]:
    environment = {
        "PYTHONUNBUFFERED": "1",
        **{k: v for k, v in os.environ.items() if k not in ("WATCHDOG_PID", "WATCHDOG_USEC")},
        wire.REDIS_URL_VARIABLE: plan.redis.url,
        wire.NAMESPACE_VARIABLE: plan.namespace,
        SOCKET_VARIABLE: str(folder / "sdk"),
        "NOTIFY_SOCKET": str(folder / "notify"),
    }
    if plan.pty and not os.isatty(1):
        # The command will see a terminal where there is none, and a pager would wait for ever.
        environment |= {"NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat"}
    environment.pop(DEFAULT_IDLE_VARIABLE, None)
    if plan.idle is IDLE_DEFAULT:
        environment[DEFAULT_IDLE_VARIABLE] = "1"
    if plan.idle != math.inf:
        environment["WATCHDOG_USEC"] = str(math.ceil(plan.idle * 1e6))
    return environment
