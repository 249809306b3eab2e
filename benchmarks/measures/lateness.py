"""From a limit running out to the alert at a subscriber, and to `SessionAborted` caught."""

import asyncio
import threading
import time

from agents_sdk import SessionAborted
from benchmarks import figures
from benchmarks.stack import running_stack
from benchmarks.worker import hang, watched

STALLS_A_SECOND = 40
_IDLE_SECONDS = 0.5


def measure(options):
    with running_stack() as stack:
        return probe(stack, options.pick(1000, 20))


def measure_busy(options):
    with running_stack() as stack:
        return probe(stack, options.pick(400, 20), is_busy=True)


def probe(stack, count, is_busy=False):
    with stack.start(stall_in_turn, count=count, is_busy=is_busy) as agent:
        deadlines, caught = agent.hear()
        alerted = stack.wait_for_events("deadlock_detected", "probe", count)
    return {
        "subscriber": figures.lateness(deadlines, alerted),
        "caught": figures.lateness(deadlines, caught),
    }


async def stall_in_turn(count, is_busy):
    watchdog, deadlines, caught = watched("probe"), {}, {}
    if is_busy:
        threading.Thread(target=_spin, daemon=True).start()

    async def stall(id):
        try:
            async with watchdog.session(id, idle=_IDLE_SECONDS) as session:
                with session.step("call_model"):
                    deadlines[id] = time.monotonic() + _IDLE_SECONDS
                    session.touch()
                    await hang()
        except SessionAborted:
            caught[id] = time.monotonic()

    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for number, offset in enumerate(figures.offsets(count, STALLS_A_SECOND)):
            await asyncio.sleep(began + offset - time.monotonic())
            group.create_task(stall(f"stall-{number}"))
    return deadlines, caught


def _spin():
    while True:
        pass
