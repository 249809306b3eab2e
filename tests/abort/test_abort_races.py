"""Aborts race the end of the block, thousands of times. None may land outside it."""

import asyncio
import collections
import contextlib
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

from agents_sdk import SessionAborted, current_session
from support.waiting import wait_for

SEED = 20261229


async def busy(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        current_session().touch()
        await asyncio.sleep(0.001)


async def in_timeout(wd, seconds):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.Event().wait()


async def in_task_group(wd, seconds):
    async with asyncio.TaskGroup() as group:
        group.create_task(busy(seconds))
        group.create_task(asyncio.sleep(seconds))


async def with_failing_clean_up(wd, seconds):
    async def child():
        try:
            await asyncio.sleep(seconds)
        finally:
            raise ValueError("in clean-up")

    with contextlib.suppress(Exception):
        async with asyncio.TaskGroup() as group:
            group.create_task(child())


async def after_a_failed_task_group(wd, seconds):
    await with_failing_clean_up(wd, 0)
    await asyncio.sleep(seconds)


async def in_child_session(wd, seconds):
    async with wd.session():
        await busy(seconds)


async def in_child_sessions_in_tasks(wd, seconds):
    async with asyncio.TaskGroup() as group:
        for _ in range(2):
            group.create_task(in_child_session(wd, seconds))


async def in_generator(wd, seconds):
    async def chunks():
        with current_session().step("stream"):
            for _ in range(3):
                await asyncio.sleep(seconds / 3)
                yield

    async with contextlib.aclosing(chunks()) as stream:
        async for _ in stream:
            current_session().touch()


async def swallowing(wd, seconds):
    with contextlib.suppress(BaseException):
        await busy(seconds)


BODIES = [
    lambda wd, seconds: asyncio.sleep(seconds),
    lambda wd, seconds: busy(seconds),
    lambda wd, seconds: asyncio.gather(busy(seconds), asyncio.sleep(seconds)),
    lambda wd, seconds: asyncio.wait_for(busy(seconds), 60),
    in_timeout,
    in_task_group,
    with_failing_clean_up,
    after_a_failed_task_group,
    in_child_session,
    in_child_sessions_in_tasks,
    in_generator,
    swallowing,
]


class Race:
    """Checks the agent's view of each round against what the keeper reported."""

    def __init__(self, operator):
        self.operator = operator
        self.outcomes = {}

    def check(self, rounds):
        def final():
            reports = self.operator.reports()
            found = {r["incident"]: r["kind"] for r in reports if r["kind"] in ("aborted", "ended")}
            return found if found.keys() >= self.outcomes.keys() else None

        reported = wait_for(final, "an outcome for each abort")
        assert {id: reported[id] for id in self.outcomes} == self.outcomes
        counts = collections.Counter(self.outcomes.values())
        assert counts.total() == rounds
        assert min(counts["aborted"], counts["ended"]) >= rounds // 50, f"no race: {counts}"


class Pace:
    """Keeps the block's length near the abort's latency, however loaded the machine is."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self._scale = 0.005

    def seconds(self):
        return self.random.uniform(0, self._scale)

    def saw(self, outcome):
        self._scale = min(max(self._scale * (0.8 if outcome == "aborted" else 1.25), 1e-5), 3)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_tasks(wd, operator, run):
    race = Race(operator)

    async def round(pace):
        outcome = "ended"
        body = pace.random.choice(BODIES)
        try:
            async with wd.session() as s:
                incident = operator.abort(s)
                await body(wd, pace.seconds())
        except SessionAborted as aborted:
            outcome = "aborted"
            assert aborted.incident_id == incident
        # Anything late would arrive here, and fail the task.
        async with wd.session() as next_session:
            await asyncio.sleep(pace.seconds() / 4)
            s.touch(), next_session.touch()
        race.outcomes[incident] = outcome
        pace.saw(outcome)

    async def agent(seed):
        pace = Pace(seed)
        for _ in range(150):
            await asyncio.create_task(round(pace))

    async def main():
        async with wd.session("neighbour"):
            neighbour = asyncio.create_task(busy(600))
        await asyncio.gather(*(agent(SEED + n) for n in range(10)))
        assert not neighbour.done()

    run(main())
    race.check(1500)


async def test_a_timeout_around_the_session_is_never_lost_or_leaked(wd, operator):
    seen = collections.Counter()

    async def agent(pace):
        for _ in range(60):
            try:
                async with asyncio.timeout(pace.seconds()), wd.session() as s:
                    operator.abort(s)
                    await pace.random.choice(BODIES[:4])(wd, 60)
            except (TimeoutError, SessionAborted) as error:
                seen[type(error)] += 1
                pace.saw("aborted" if isinstance(error, SessionAborted) else "ended")
            assert asyncio.current_task().cancelling() == 0
            await asyncio.sleep(0)

    await asyncio.gather(*(agent(Pace(SEED + n)) for n in range(10)))
    assert seen.total() == 600
    assert min(seen[TimeoutError], seen[SessionAborted]) >= 20


async def test_a_session_in_a_generator_never_hits_its_consumer(wd, operator):
    race = Race(operator)

    async def chunks(pace, incidents):
        async with wd.session() as s:
            incidents.append(operator.abort(s))
            for _ in range(3):
                await asyncio.sleep(pace.seconds() / 6)
                yield s

    async def agent(pace):
        for _ in range(60):
            outcome, incidents = "ended", []
            stream = chunks(pace, incidents)
            while True:
                try:
                    fetch = anext(stream)
                    s = await (
                        asyncio.ensure_future(fetch) if pace.random.random() < 0.3 else fetch
                    )
                except StopAsyncIteration:
                    break
                except SessionAborted:
                    outcome = "aborted"
                    break
                async with wd.session():
                    await asyncio.sleep(pace.seconds() / 6)
                s.touch()
            race.outcomes[incidents[0]] = outcome
            pace.saw(outcome)

    await asyncio.gather(*(agent(Pace(SEED + n)) for n in range(10)))
    race.check(600)


def spin(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def spin_in_steps(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        with current_session().step("spin"):
            time.sleep(0)


def fail_in_a_call(seconds):
    """The call raises, so the first check for an exception is on the way out of the block."""
    left, right = socket.socketpair()
    with left, right:
        left.settimeout(seconds + 1e-6)
        left.recv(1)


def thread_rounds(wd, operator, race, seed, rounds):
    pace = Pace(seed)
    for _ in range(rounds):
        outcome = "ended"
        body = pace.random.choice([time.sleep, spin, spin_in_steps, fail_in_a_call, None])
        left, right = socket.socketpair()
        left.settimeout(pace.seconds() + 1e-6)
        s = wd.session()
        try:
            with s:
                with s.shield():
                    race.outcomes[incident := operator.abort(s)] = None
                body(pace.seconds()) if body else left.recv(1)
        except SessionAborted:
            outcome = "aborted"
        except TimeoutError:
            pass
        left.close(), right.close()
        time.sleep(0), spin(0.0002), s.touch()
        race.outcomes[incident] = outcome
        pace.saw(outcome)


def test_the_main_thread(wd, operator):
    assert threading.current_thread() is threading.main_thread()
    race = Race(operator)
    thread_rounds(wd, operator, race, SEED, 400)
    race.check(400)


def test_worker_threads(wd, operator):
    race = Race(operator)
    with ThreadPoolExecutor(3) as pool:
        for job in [
            pool.submit(thread_rounds, wd, operator, race, SEED + n, 200) for n in range(3)
        ]:
            job.result()
    race.check(600)


async def test_a_pool_thread_is_never_hit_in_its_next_job(wd, operator):
    race = Race(operator)
    loop = asyncio.get_running_loop()
    loop.set_default_executor(pool := ThreadPoolExecutor(2))

    async def agent(pace):
        for _ in range(100):
            outcome, body = "ended", pace.random.choice([time.sleep, spin, fail_in_a_call])
            try:
                async with wd.session() as s:
                    incident = operator.abort(s)
                    with contextlib.suppress(TimeoutError):
                        await asyncio.to_thread(body, pace.seconds())
            except SessionAborted:
                outcome = "aborted"
            await loop.run_in_executor(None, spin, 0.0005)
            race.outcomes[incident] = outcome
            pace.saw(outcome)

    await asyncio.gather(*(agent(Pace(SEED + n)) for n in range(4)))
    race.check(400)
    assert all(thread.is_alive() for thread in pool._threads)


TRACED = """
import contextlib, queue, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from agents_sdk._abort import inject

def hook(*_):
    return hook

getattr(threading, os.environ["HOOK"])(hook)

def abort(job):
    with contextlib.suppress(SessionAborted), wd.session(idle=0.3):
        pool.submit(job).result()
    # Not before: Python drops a hook that raises, and the abort may land in one.
    getattr(sys, os.environ["HOOK"])(hook)

with Watchdog(service="traced") as wd, ThreadPoolExecutor(1) as pool:
    abort(queue.Queue().get)
    say("freed", serves=pool.submit(str, "on").result())

    (lock := threading.Lock()).acquire()
    abort(lock.acquire)
    while not inject.armed:
        time.sleep(0.01)
    for _ in range(10):
        # Nothing frees this one. A signal makes it take the GIL, and block again.
        signal.pthread_kill(*inject.armed, signal.SIGURG)
        threading.Event().wait(0.02)
    say("went on", keeps_hook=hook in (sys.gettrace(), sys.getprofile()))
    lock.release()
"""


@pytest.mark.parametrize("hook", ["settrace", "setprofile"])
def test_a_thread_is_freed_under_coverage_a_debugger_or_a_profiler(stack, hook):
    """With such a hook, Python 3.11 starts no function while any thread has an abort pending."""
    agent = stack.agent(TRACED, env={"HOOK": hook})
    assert agent.wait("freed")["serves"] == "on"
    assert agent.wait("went on")["keeps_hook"]
