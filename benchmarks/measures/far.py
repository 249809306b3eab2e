"""One hang at a time in a process that is far from Redis, beside many healthy sessions or few."""

import asyncio
import time
from urllib.parse import urlsplit

from agents_sdk import SessionAborted
from agents_sdk.wire import REDIS_URL_VARIABLE
from benchmarks import figures
from benchmarks.processes import BenchError
from benchmarks.stack import running_stack
from benchmarks.worker import hang, say, watched
from tests.faults.proxy import Proxy

ROUND_TRIP_SECONDS = 0.2
_FEW = 25
# So short that each healthy lease is renewed about once a second.
_HEALTHY_IDLE_SECONDS = 2
_HANG_IDLE_SECONDS = 0.5


def measure(options):
    many, hangs = options.pick(5_000, 100), options.pick(10, 2)
    return {"healthy": many, "few": _beside(_FEW, hangs), "many": _beside(many, hangs)}


def _beside(healthy, hangs):
    with running_stack() as stack, Proxy(port := urlsplit(stack.redis_url).port) as proxy:
        proxy.round_trip = ROUND_TRIP_SECONDS
        stack.env[REDIS_URL_VARIABLE] = f":{proxy.port}".join(stack.redis_url.rsplit(f":{port}", 1))
        with stack.start(hang_among_healthy, healthy=healthy, hangs=hangs) as agent:
            deadlines, caught = agent.hear()
            outcomes = stack.wait_for_events("session_aborted", "far", hangs)
            alerted = stack.arrivals("deadlock_detected", "far")
            if alerted.keys() != deadlines.keys() or stack.live_sessions() != healthy:
                raise BenchError("A healthy session got a verdict, or did not reach Redis.")
        times = {"subscriber": alerted, "caught": caught, "outcome": outcomes}
        return {name: figures.lateness(deadlines, each) for name, each in times.items()}


async def hang_among_healthy(healthy, hangs):
    watchdog, deadlines, caught = watched("far"), {}, {}

    async def work(number):
        await asyncio.sleep(number / healthy)
        async with watchdog.session(f"healthy-{number}", idle=_HEALTHY_IDLE_SECONDS) as session:
            while True:
                await asyncio.sleep(1)
                session.touch()

    tasks = [asyncio.create_task(work(number)) for number in range(healthy)]
    await asyncio.sleep(1 + _HEALTHY_IDLE_SECONDS)
    for id in (f"hang-{number}" for number in range(hangs)):
        try:
            async with watchdog.session(id, idle=_HANG_IDLE_SECONDS) as session:
                deadlines[id] = time.monotonic() + _HANG_IDLE_SECONDS
                session.touch()
                await hang()
        except SessionAborted:
            caught[id] = time.monotonic()
    say([deadlines, caught])
    await asyncio.gather(*tasks)
