"""Every session of one process stalls at the same moment, and each is aborted."""

import asyncio
import socket
import time

import aiomqtt

from agents_sdk import SessionAborted
from benchmarks import figures
from benchmarks.processes import BenchError, wait_for
from benchmarks.profiling import profiled
from benchmarks.stack import NAMESPACE, running_stack
from benchmarks.worker import hang, say, watched
from session_watchdog.mqtt.address import BrokerAddress

_VERDICT_BYTES = 600
_IN_FLIGHT = 20
_TIMER_SECONDS = 0.005


def size(options):
    return options.pick(10_000, 300)


def measure(options):
    """The median round of each, taken in turn so that both meet the same conditions."""
    bursts, floors = [], []
    for _ in range(1 if options.profile_folder else options.pick(3, 1)):
        bursts.append(_burst(size(options), options.profile_folder))
        floors.append(_floor(size(options)))
    median = sorted(bursts, key=lambda each: each["last_verdict"])[len(bursts) // 2]
    return median | {
        "rounds": [each["last_verdict"] for each in bursts],
        "last_caught": figures.summary(each["last_caught"] for each in bursts)["p50"],
        "caught_rounds": [each["last_caught"] for each in bursts],
        "early": sum(each["early"] for each in bursts),
        "scripts_by_round": [each["scripts"] for each in bursts],
        "floor": figures.summary(floors)["p50"],
        "floor_rounds": floors,
    }


def measure_with_tasks(options):
    """Each session awaits a task of its own, as in a framework."""
    return _burst(size(options), None, in_task=True)


def _burst(count, profile_folder, in_task=False):
    with running_stack() as stack:
        agent = stack.start(stall_together, count=count, in_task=in_task)
        deadline = agent.hear()
        wait_for(lambda: stack.live_sessions() == count, "the sessions to open", agent)
        if time.monotonic() > deadline:
            raise BenchError("The sessions were not all open in time. Use a quieter machine.")
        time.sleep(max(deadline - (1 if profile_folder else 0.2) - time.monotonic(), 0))
        stack.longest_scripts()
        meter = stack.cpu_meter(agent=agent.pid)
        with profiled(profile_folder, daemon=stack.daemon.pid, agent=agent.pid):
            verdicts = stack.wait_for_events("deadlock_detected", "burst", count).values()
            cpu_to_last_verdict = meter.seconds()
            last_caught, neighbours_lag = agent.hear()
            cpu_to_last_caught = meter.seconds()
        outcomes = stack.wait_for_events("session_aborted", "burst", count).values()
        snapshots = stack.wait_for_snapshots("burst", count).values()
        return {
            "stalls": count,
            "first_verdict": min(verdicts) - deadline,
            "last_verdict": max(verdicts) - deadline,
            "early": sum(each < deadline for each in verdicts),
            "last_caught": last_caught - deadline,
            "last_outcome": max(outcomes) - deadline,
            "last_snapshot": max(snapshots) - deadline,
            "snapshots_failed": len(stack.arrivals("snapshot_failed", "burst")),
            "aborts_failed": len(stack.arrivals("abort_failed", "burst")),
            "cpu_to_last_verdict": cpu_to_last_verdict,
            "cpu_to_last_caught": cpu_to_last_caught,
            "neighbours_lag": neighbours_lag,
            "cpu_in_all": meter.seconds(),
            "scripts": stack.longest_scripts(),
        }


async def stall_together(count, in_task):
    watchdog, idle, steps = watched("burst"), 2 + count / 4000, []

    async def stall(number):
        try:
            async with watchdog.session(f"stall-{number}", idle=idle) as session:
                with session.step("call_model") as step:
                    steps.append(step)
                    await (asyncio.create_task(hang()) if in_task else hang())
        except SessionAborted:
            return time.monotonic()

    stalls = asyncio.gather(*map(stall, range(count)))
    # Opening them pauses the loop, and that is credited. So their limits count from a last touch.
    await asyncio.sleep(0)
    await asyncio.sleep(idle / 3)
    deadline = time.monotonic() + idle
    while steps:
        steps.pop().touch()
    say(deadline)
    await asyncio.sleep(deadline - time.monotonic())
    lags = await _time_the_loop(watchdog, stalls)
    return max(stalls.result()), figures.summary(lags)


async def _time_the_loop(watchdog, stalls):
    """A healthy session beside them. Its abort would fail the measure."""
    lags = []
    async with watchdog.session("neighbour", idle=1) as session:
        while not stalls.done():
            before = time.monotonic()
            await asyncio.sleep(_TIMER_SECONDS)
            lags.append(time.monotonic() - before - _TIMER_SECONDS)
            session.touch()
    return lags


def _floor(count):
    with running_stack() as stack:
        began = stack.call(publish_bare, url=stack.mqtt_url, count=count)
        return max(stack.wait_for_events("deadlock_detected", "floor", count).values()) - began


async def publish_bare(url, count):
    """As many in flight as Mosquitto takes by default. All at once is several times slower."""
    numbers, payload = iter(range(count)), b"x" * _VERDICT_BYTES
    no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    broker = BrokerAddress.parse(url)
    login = {"username": broker.username, "password": broker.password}
    async with aiomqtt.Client(broker.host, broker.port, socket_options=no_delay, **login) as client:
        # Past this it logs a warning for each message.
        client.pending_calls_threshold = count

        async def publish():
            for number in numbers:
                topic = f"watchdog/{NAMESPACE}/deadlock_detected/floor/stall-{number}"
                await client.publish(topic, payload, qos=1)

        began = time.monotonic()
        await asyncio.gather(*(publish() for _ in range(_IN_FLIGHT)))
    return began
