"""Queueing for a pool that moves is not idleness. Queueing for one that is stuck is."""

import pytest

from support.waiting import wait_for

POOLS = {
    "to_thread": "asyncio.to_thread(tool)",
    "anyio": "anyio.to_thread.run_sync(tool)",
    "limiter": "anyio.to_thread.run_sync(tool, limiter=limiter)",
    "processes": "asyncio.get_running_loop().run_in_executor(processes, tool)",
}
SET_UP = """
import anyio.to_thread, multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
limiter = anyio.CapacityLimiter(4)
processes = ProcessPoolExecutor(4, multiprocessing.get_context("fork"))

def four_threads():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4))
    anyio.to_thread.current_default_thread_limiter().total_tokens = 4
"""


def program(tool, main):
    return f"""{SET_UP}
def tool():
    {tool}

async def main():
    four_threads()
{main}

asyncio.run(main())"""


@pytest.mark.parametrize("pool", POOLS)
def test_sessions_that_queue_for_longer_than_their_limit_finish(stack, stage, pool):
    main = f"""    work = lambda s: {POOLS[pool]}
    await asyncio.gather(*(awatched(f"s{{n}}", work, idle=1.5) for n in range(32)))"""
    agent = stage(program("time.sleep(0.4)", main))
    agent.finish()
    assert len(agent.said("finished")) == 32
    assert stack.alerts.events == []


@pytest.mark.parametrize("pool", POOLS)
def test_so_does_one_behind_jobs_from_outside_any_session(stack, stage, pool):
    main = f"""    async def job(): await {POOLS[pool]}
    others = [asyncio.create_task(job()) for _ in range(32)]
    await asyncio.sleep(0)
    await awatched("s", lambda s: job(), idle=1.5)
    await asyncio.gather(*others)"""
    agent = stage(program("time.sleep(0.4)", main))
    agent.finish()
    assert agent.said("finished") and stack.alerts.events == []


@pytest.mark.parametrize("hang", ["threading.Event().wait()", "queue.SimpleQueue().get()"])
def test_with_every_thread_stuck_all_are_caught(stack, stage, hang):
    main = """    work = lambda s: asyncio.to_thread(tool)
    await asyncio.gather(*(awatched(f"s{n}", work, idle=1) for n in range(32)))
    input()"""
    agent = stage(program(hang, main), GRACE=1)
    wait_for(lambda: len(agent.said("aborted")) == 32)
    wait_for(lambda: len({e["sessionId"] for e in stack.alerts.of("deadlock_detected")}) == 32)


def test_those_that_queue_behind_hung_sessions_get_their_threads(stack, stage):
    main = """    hung = lambda s: asyncio.to_thread(threading.Event().wait)
    healthy = lambda s: asyncio.to_thread(tool)
    works = [hung] * 4 + [healthy] * 8
    await asyncio.gather(*(awatched(f"s{n}", work, idle=1) for n, work in enumerate(works)))"""
    agent = stage(program("time.sleep(0.1)", main))
    agent.finish()
    assert sorted(each["id"] for each in agent.said("aborted")) == ["s0", "s1", "s2", "s3"]


@pytest.mark.parametrize(
    "start",
    [
        "await asyncio.get_running_loop().run_in_executor(None, tool)",
        "t = threading.Thread(target=tool); t.start(); await asyncio.to_thread(t.join)",
    ],
)
def test_a_touch_counts_from_any_thread_that_the_session_started(stack, stage, start):
    agent = stage(f"""
        def tool():
            for _ in range(40):
                time.sleep(0.05)
                current_session().touch()

        async def work(s):
            {start}

        asyncio.run(awatched("s", work, idle=1))
    """)
    agent.finish()
    assert agent.said("finished") and stack.alerts.events == []
