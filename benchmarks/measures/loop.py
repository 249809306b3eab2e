"""How late an event loop full of sessions runs a timer, with and without the SDK."""

import asyncio
import time
from contextlib import nullcontext

from benchmarks import figures
from benchmarks.options import LIMIT_SECONDS
from benchmarks.processes import BenchError
from benchmarks.stack import running_stack
from benchmarks.worker import watched

_TIMER_SECONDS = 0.005
_TOUCHES_A_STEP = 5


def measure(options):
    size = {
        "count": options.pick(10_000, 200),
        "settle": options.pick(3, 0.2),
        "seconds": options.pick(LIMIT_SECONDS, 0.5),
    }
    with running_stack() as stack:
        without = stack.call(time_the_loop, has_sdk=False, **size)
        with_sdk = stack.call(time_the_loop, has_sdk=True, **size)
        if stack.arrivals("deadlock_detected", "loop"):
            raise BenchError("A healthy session got a verdict.")
    return {"sessions": size["count"], "with": with_sdk, "without": without}


class _NoSession(nullcontext):
    async def __aenter__(self):
        return self

    def step(self, name):
        return self

    def touch(self):
        pass


async def time_the_loop(has_sdk, count, settle, seconds):
    watchdog = watched("loop") if has_sdk else None

    async def work(number):
        await asyncio.sleep(number / count)
        async with watchdog.session(idle=LIMIT_SECONDS) if has_sdk else _NoSession() as session:
            touches = 1 + number % _TOUCHES_A_STEP
            while True:
                for name in ("call_model", "run_tool"):
                    with session.step(name):
                        for _ in range(touches):
                            await asyncio.sleep(1)
                            session.touch()
                    touches = _TOUCHES_A_STEP

    tasks = [asyncio.create_task(work(number)) for number in range(count)]
    await asyncio.sleep(settle)
    lags, began, cpu = [], time.monotonic(), time.process_time()
    while (before := time.monotonic()) < began + seconds:
        await asyncio.sleep(_TIMER_SECONDS)
        lags.append(time.monotonic() - before - _TIMER_SECONDS)
    if any(task.done() for task in tasks):
        raise RuntimeError("A session ended by itself.")
    return figures.summary(lags) | {"cores": (time.process_time() - cpu) / seconds}
