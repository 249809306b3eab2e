"""What the SDK's calls cost their caller, each beside the least that Python could do."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
import timeit
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar

from benchmarks.processes import ROOT
from benchmarks.stack import running_stack
from benchmarks.worker import watched

_UNROLLED = 10
_BATCH = 100
_SESSION_ROUNDS = 8
_current = ContextVar("current", default=None)
_FLOOR_START = "began = cpu(); import redis; found['import_floor'] = cpu() - began"
_OUR_START = """
began = cpu()
import agents_sdk
found["import"] = cpu() - began
from agents_sdk import Watchdog
found["import_watchdog"], imported = cpu() - began, wall()
watchdog, made = Watchdog(service="start"), wall()
with watchdog.session():
    found |= {"watchdog": made - imported, "first_wait": wall() - made}
found["first_session"] = cpu() - began
"""


class _Block:
    def __init__(self, name):
        self.name = name

    def __enter__(self):
        self.token = _current.set(self)
        return self

    def __exit__(self, kind, error, traceback):
        _current.reset(self.token)


class _Floor:
    def touch(self):
        self.last = time.monotonic()

    def step(self, name):
        return _Block(name)


def measure(options):
    with running_stack() as stack:
        calls = stack.call(time_calls, rounds=options.pick(200, 3))
        calls |= stack.call(time_starts, rounds=options.pick(100, 2))
        starts = [
            _run(_OUR_START, stack) | _run(_FLOOR_START, stack) for _ in range(options.pick(8, 2))
        ]
    return calls | {name: min(each[name] for each in starts) for name in starts[0]}


def _run(code, stack):
    """After the first time it is from bytecode, as when installed, whatever the shell has set."""
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); found = {{}}\n"
        "from time import monotonic as wall, process_time as cpu\n"
        f"{code}\nimport json; print(json.dumps(found))"
    )
    command = [sys.executable, "-I", f"-Xpycache_prefix={stack.folder}", "-c", code]
    return json.loads(subprocess.check_output(command, env=stack.env))


def time_calls(rounds):
    watchdog = watched("calls")
    with watchdog.session() as session:
        names = {"session": session, "floor": _Floor()}
        statements = {
            "touch": "session.touch()",
            "touch_floor": "floor.touch()",
            "step": "with session.step('call_model'): pass",
            "step_floor": "with floor.step('call_model'): pass",
        }
        timers = {
            name: timeit.Timer("\n".join([statement] * _UNROLLED), globals=names)
            for name, statement in statements.items()
        }
        # Short rounds in turn, and the best of each: noise only ever adds.
        taken = [{name: t.timeit(200) for name, t in timers.items()} for _ in range(rounds)]
    best = {name: min(each[name] for each in taken) / (200 * _UNROLLED) for name in timers}
    return best | _time_sessions(watchdog, rounds * 100)


def time_starts(rounds):
    """A batch is started and then waited for, with the hooks out, outside a session and in one."""
    pool, loop = ThreadPoolExecutor(1), asyncio.new_event_loop()

    def submit():
        wait([pool.submit(int) for _ in range(_BATCH)])

    async def nothing():
        pass

    async def tasks():
        await asyncio.wait([asyncio.create_task(nothing()) for _ in range(_BATCH)])

    starts = {"submit": submit, "task": lambda: loop.run_until_complete(tasks())}
    best = {}

    def time_each(where):
        for name, start in starts.items():
            seconds = min(timeit.repeat(start, number=1, repeat=3)) / _BATCH
            best[f"{name}_{where}"] = min(seconds, best.get(f"{name}_{where}", seconds))

    for _ in range(rounds):
        time_each("floor")
        with watched("starts") as watchdog:
            time_each("outside")
            with watchdog.session():
                time_each("inside")
    return best


def _time_sessions(watchdog, count):
    """The median round's mean, so that it includes the garbage collector's share."""

    def plain():
        for _ in range(count):
            with watchdog.session():
                pass

    async def awaited():
        for _ in range(count):
            async with watchdog.session():
                pass

    taken = defaultdict(list)
    for _ in range(_SESSION_ROUNDS):
        for name, run in (("session", plain), ("async_session", lambda: asyncio.run(awaited()))):
            caller, process = time.thread_time(), time.process_time()
            run()
            caller = time.thread_time() - caller
            _wait_until_told(watchdog)
            for key, spent in ((name, caller), (f"{name}_in_all", time.process_time() - process)):
                taken[key].append(spent / count)
    return {key: statistics.median(means) for key, means in taken.items()}


def _wait_until_told(watchdog):
    """Until Redis has heard of every session's end, which is the keeper's share."""
    runner = watchdog._runner
    while runner.holder.runs or runner.holder.ended or runner._keeper.outbox.is_worth_flushing:
        time.sleep(0.02)
