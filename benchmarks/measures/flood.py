"""Sessions of one process open and hang at a steady rate, and each is aborted."""

import asyncio
import time

from agents_sdk import SessionAborted
from benchmarks import figures
from benchmarks.profiling import profiled
from benchmarks.stack import running_stack
from benchmarks.worker import hang, say, watched

_IDLE_SECONDS = 1


def measure(options):
    per_second, seconds = options.pick((1_000, 25), (100, 1))
    count = per_second * seconds
    with running_stack() as stack:
        agent = stack.start(hang_steadily, per_second=per_second, count=count)
        agent.hear()
        meter = stack.cpu_meter(agent=agent.pid)
        with profiled(options.profile_folder, daemon=stack.daemon.pid, agent=agent.pid):
            deadlines, caught = agent.hear()
        cores = meter.cores()
        arrivals = {
            "caught": caught,
            "verdict": stack.wait_for_events("deadlock_detected", "flood", count),
            "outcome": stack.wait_for_events("session_aborted", "flood", count),
            "snapshot": stack.wait_for_snapshots("flood", count),
        }
        opened = max(deadlines.values()) - min(deadlines.values())
        return {
            "per_second": (count - 1) / opened,
            "seconds": seconds,
            **{name: figures.lateness(deadlines, times) for name, times in arrivals.items()},
            "snapshots_failed": len(stack.arrivals("snapshot_failed", "flood")),
            "aborts_failed": len(stack.arrivals("abort_failed", "flood")),
            "cores": cores,
        }


async def hang_steadily(per_second, count):
    watchdog, deadlines, caught = watched("flood"), {}, {}

    async def stall(name):
        deadlines[name] = time.monotonic() + _IDLE_SECONDS
        try:
            async with watchdog.session(name, idle=_IDLE_SECONDS) as session:
                with session.step("call_model"):
                    await hang()
        except SessionAborted:
            caught[name] = time.monotonic()

    say("ready")
    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for number, offset in enumerate(figures.offsets(count, per_second)):
            # A loop that is late catches up, as it would on requests that have queued.
            if (wait := began + offset - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            group.create_task(stall(f"stall-{number}"))
    return deadlines, caught
