"""What healthy sessions of the real SDK cost Redis and the daemon, at several sizes."""

import asyncio
import time

from benchmarks.measures.lateness import probe
from benchmarks.options import LIMIT_SECONDS
from benchmarks.processes import BenchError, resident_bytes, wait_for
from benchmarks.stack import running_stack
from benchmarks.worker import hang, say, watched

_OPENED_A_SECOND = 7_000
_SLICES = 20


def sizes(options):
    return options.pick((1_000, 10_000, 100_000), (100, 1_000))


def measure(options):
    return {"sizes": [_at_size(count, options) for count in sizes(options)]}


def _at_size(count, options):
    with running_stack() as stack:
        empty = stack.redis_bytes()
        agent = stack.start(stay_healthy, count=count)
        agent.hear()
        wait_for(lambda: stack.live_sessions() >= count, "the sessions to open", agent)
        # The step's name reaches Redis a little after the session does.
        time.sleep(options.pick(LIMIT_SECONDS / 5, 0))
        stack.longest_scripts()
        meter = stack.cpu_meter(agent=agent.pid)
        # Each lease is renewed once in a limit, so a shorter time would miss some.
        time.sleep(options.pick(LIMIT_SECONDS, 1))
        cores, scripts, full = meter.cores(), stack.longest_scripts(), stack.redis_bytes()
        if stack.live_sessions() != count or stack.arrivals("deadlock_detected", "fleet"):
            raise BenchError(f"Some of {count} healthy sessions got a verdict, or were lost.")
        return {
            "sessions": count,
            "cores": cores,
            "scripts": scripts,
            "bytes_a_session": {kind: (full[kind] - empty[kind]) / count for kind in full},
            "agent_bytes": resident_bytes(agent.pid),
            "lateness": probe(stack, options.pick(200, 10))["subscriber"],
        }


async def stay_healthy(count):
    """One task touches each session once a second, which leaves the machine to the servers."""
    watchdog, sessions = watched("fleet"), []

    async def work():
        async with watchdog.session(idle=LIMIT_SECONDS) as session:
            with session.step("call_model"):
                sessions.append(session)
                await hang()

    async def touch_all():
        while True:
            for start in range(_SLICES):
                for session in sessions[start::_SLICES]:
                    session.touch()
                await asyncio.sleep(1 / _SLICES)

    async with asyncio.TaskGroup() as group:
        group.create_task(touch_all())
        began = time.monotonic()
        for number in range(count):
            group.create_task(work())
            if number % 50 == 0:
                await asyncio.sleep(began + number / _OPENED_A_SECOND - time.monotonic())
        say("open")
