"""Work of a session's own stays watched when its block ends first."""

import asyncio
import gc
import subprocess
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread
import psutil
import pytest

from agents_sdk import current_session
from support.waiting import until, wait_for

WAYS = {
    "to_thread": asyncio.to_thread,
    "anyio": anyio.to_thread.run_sync,
    "wait_for": lambda tool: asyncio.wait_for(asyncio.to_thread(tool), 600),
    "feeds a queue": lambda tool: (
        asyncio.get_running_loop().run_in_executor(None, tool) and asyncio.Queue().get()
    ),
    "wait": lambda tool: asyncio.wait(
        map(asyncio.create_task, [asyncio.to_thread(tool), asyncio.Queue().get()])
    ),
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_cancelled_handler_s_thread_is_reported_and_freed(stack, way):
    state = []

    def tool():
        state.append("began")
        try:
            threading.Event().wait()
        finally:
            state.append("freed")

    async def handler():
        async with stack.watchdog().session("s", idle=1):
            await WAYS[way](tool)

    task = asyncio.create_task(handler())
    await until(lambda: state)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    del task
    gc.collect()
    aborted = await stack.alerts.until("session_aborted")
    assert aborted["stuckAt"].endswith("in tool")
    assert state == ["began", "freed"]


async def fail():
    raise LookupError


async def test_a_job_whose_sibling_failed_the_gather_is_freed(stack):
    with pytest.raises(LookupError):
        async with stack.watchdog().session("s", idle=0.5):
            await asyncio.gather(asyncio.to_thread(threading.Event().wait), fail())
    await stack.alerts.until("session_aborted")


@pytest.mark.parametrize("ending", ["an error", "a cancel, with the job behind a shield"])
async def test_a_job_that_nobody_gave_up_on_is_left_to_finish(stack, ending):
    release, jobs = threading.Event(), []

    async def handler():
        async with stack.watchdog().session("s", idle=0.3):
            jobs.append(asyncio.get_running_loop().run_in_executor(None, release.wait))
            await (fail() if ending == "an error" else asyncio.shield(jobs[0]))

    task = asyncio.create_task(handler())
    await until(lambda: jobs)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    await stack.alerts.until("snapshot_exported")
    release.set()
    assert await jobs[0]
    await stack.alerts.until("session_ended")


def test_a_parent_that_waits_for_its_child_s_job_has_its_progress(stack):
    wd = stack.watchdog()

    def work():
        for _ in range(30):
            time.sleep(0.05)
            current_session().touch()
        return "done"

    with ThreadPoolExecutor() as pool, wd.session("parent", idle=0.7):
        with wd.session("child"):
            job = pool.submit(work)
        assert job.result() == "done"


async def test_a_child_whose_caller_was_cancelled_is_ended(wd, operator):
    s, children = wd.session(), []

    async def handler():
        async with s:
            children.append(
                await asyncio.create_subprocess_exec("sleep", "600", stdout=subprocess.PIPE)
            )
            await children[0].communicate()

    task = asyncio.create_task(handler())
    await until(lambda: children)
    task.cancel()
    await asyncio.wait([task])
    assert psutil.pid_exists(children[0].pid)
    operator.abort(s)
    assert await children[0].wait() < 0


async def test_a_job_that_timed_out_can_still_report_progress_and_end(wd, operator):
    release, sessions = threading.Event(), []

    def tool():
        release.wait()
        sessions.append(current_session())

    async with wd.session() as s:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(tool), 0.05)
    assert operator.snapshot(s)["stuckAt"].endswith("in tool")
    release.set()
    await until(lambda: wd.health().sessions == 0)
    assert sessions == [s]


def test_a_job_that_was_left_to_run_is_reported_but_never_aborted(stack):
    release = threading.Event()
    with ThreadPoolExecutor() as pool:
        with stack.watchdog().session("s", idle=0.3):
            job = pool.submit(lambda: release.wait() and "sent")
        stack.alerts.wait("deadlock_detected")
        stack.alerts.wait("snapshot_exported")
        release.set()
        assert job.result() == "sent"
    stack.alerts.wait("session_ended")
    assert stack.alerts.types() == ["deadlock_detected", "session_ended"]


def test_a_long_lived_thread_keeps_nothing_and_acts_for_nobody(wd):
    asked, answers = threading.Semaphore(0), []

    def serve():
        asked.acquire()
        answers.append(current_session().id)

    def callback():
        pass

    with wd.session("first") as s:
        s.on_abort(callback)
        (thread := threading.Thread(target=serve)).start()
    kept = [weakref.ref(s), weakref.ref(callback)]
    del s, callback
    wait_for(lambda: gc.collect() >= 0 and not any(each() for each in kept))
    asked.release()
    thread.join()
    assert answers == [None]
