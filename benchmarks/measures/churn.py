"""What short sessions of the real SDK cost: each opens, takes a step and closes."""

import asyncio
import itertools
import time

from benchmarks.processes import BenchError, wait_for
from benchmarks.stack import running_stack
from benchmarks.worker import say, watched

# Long enough for each to reach Redis. One that ends between two turns of the keeper costs less.
_STEP_SECONDS = 1.0
_IDLE_SECONDS = 60


def measure(options):
    wanted = options.pick(2_000, 100)
    with running_stack() as stack:
        agent = stack.start(come_and_go, per_second=wanted)
        wait_for(lambda: len(agent.lines) >= 2, "the first sessions to close", agent)
        stack.longest_scripts()
        agent.lines.clear()
        first_at, first_count = agent.hear()
        meter = stack.cpu_meter(agent=agent.pid)
        for _ in range(options.pick(15, 1)):
            last_at, last_count = agent.hear()
        cores = meter.cores()
        if not stack.live_sessions() or stack.arrivals("deadlock_detected", "churn"):
            raise BenchError("The short sessions got a verdict, or did not reach Redis.")
        return {
            "wanted": wanted,
            "per_second": (last_count - first_count) / (last_at - first_at),
            "cores": cores,
            "scripts": stack.longest_scripts(),
        }


async def come_and_go(per_second):
    """Says once a second what the time is, and how many sessions have closed."""
    watchdog, closed = watched("churn"), 0

    async def work():
        nonlocal closed
        async with watchdog.session(idle=_IDLE_SECONDS) as session:
            with session.step("call_model"):
                await asyncio.sleep(_STEP_SECONDS)
        closed += 1

    async with asyncio.TaskGroup() as group:
        began = time.monotonic()
        for number in itertools.count(1):
            group.create_task(work())
            if number % 10 == 0:
                await asyncio.sleep(began + number / per_second - time.monotonic())
            if number % per_second == 0:
                say([time.monotonic(), closed])
