"""What jitter and the breaker save: 1,000 clients and one recovering server, on simulated time.

The clients are real guards, each with a breaker of its own, as separate processes would have.

    python -m benchmarks.retry_storm
"""

import asyncio
import random
import selectors
import statistics
from collections import Counter
from typing import Any

from agents_sdk.guard import Breaker, Guard, Retry, TransientError

CLIENTS = 1_000
OUTAGE_SECONDS = 60
SLOT_SECONDS = 0.1
SERVED_A_SLOT = 20
PAUSE_SECONDS = 1
SEED = 1


class SimulatedTime(selectors.DefaultSelector):
    """Where an event loop would sleep, the clock jumps instead."""

    now = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        self.now += timeout or 0
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._simulated = SimulatedTime()
        super().__init__(self._simulated)

    def time(self) -> float:
        return self._simulated.now


class Server:
    """Refuses everything during its outage, and after it whatever is over its capacity."""

    def __init__(self) -> None:
        self.while_down = 0
        self.by_slot: Counter[int] = Counter()

    async def answer(self) -> None:
        now = asyncio.get_running_loop().time()
        if now < OUTAGE_SECONDS:
            self.while_down += 1
            raise TransientError("down")
        slot = int(now / SLOT_SECONDS)
        self.by_slot[slot] += 1
        if self.by_slot[slot] > SERVED_A_SLOT:
            raise TransientError("overloaded")


async def storm(jitter: Any, has_breaker: bool) -> list[str]:
    """Every client wants one answer from the moment that the server fails."""
    clock, chance, server = asyncio.get_running_loop().time, random.Random(SEED), Server()

    async def client() -> float:
        guard = Guard(
            "ask",
            retry=Retry(attempts=5, base=1, cap=30, jitter=jitter),
            breaker=Breaker(failures=2, cooldown=30, clock=clock) if has_breaker else None,
            clock=clock,
            random=chance.random,
        )
        while not (outcome := await guard.aoutcome(server.answer)):
            await asyncio.sleep(PAUSE_SECONDS + (getattr(outcome.error, "retry_after", 0) or 0))
        return clock() - OUTAGE_SECONDS

    waits = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return [
        f"{server.while_down:,}",
        f"{server.by_slot.total():,}",
        f"{max(server.by_slot.values()):,}",
        f"{statistics.median(waits):.1f} s",
        f"{max(waits):.1f} s",
    ]


def main() -> None:
    print(
        "| Jitter | Breaker | Requests while down | Requests after | Most in 100 ms"
        " | Half are served in | All in |\n|---|---|---|---|---|---|---|"
    )
    for jitter, has_breaker in ("none", False), ("equal", False), ("full", False), ("full", True):
        with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
            figures = runner.run(storm(jitter, has_breaker))
        print("|", " | ".join([jitter, "yes" if has_breaker else "no", *figures]), "|")


if __name__ == "__main__":
    main()
