"""What is around a stalled step: its siblings, a shield, and work that only its unwinding ends."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from agents_sdk import SessionAborted, StepStalled
from agents_sdk._runtime.processes import is_alive, process
from recovery.test_steps import ABORTED, IDLE, SAVED, forever, hang
from support.waiting import until, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


async def test_a_sibling_is_not_blamed_while_a_step_blocks_their_loop(wd, story):
    is_over = asyncio.Event()

    async def healthy():
        with s.step("healthy", idle=4 * IDLE):
            while not is_over.is_set():
                s.touch()
                await asyncio.sleep(0.01)

    async with wd.session(recover=1) as s:
        sibling = asyncio.create_task(healthy())
        await asyncio.sleep(0)
        with pytest.raises(StepStalled, match="'blocker'"), s.step("blocker", idle=6 * IDLE):
            hang()
        is_over.set()
        await sibling
    assert story(s, 1) == [SAVED]


def test_a_sibling_that_queues_behind_the_stalled_step_is_not_blamed(wd, story):
    def stuck():
        with pytest.raises(StepStalled), s.step("stuck", idle=4 * IDLE):
            began.append(True)
            hang()

    began = []
    with wd.session(recover=1) as s, ThreadPoolExecutor(1) as pool:
        first = pool.submit(stuck)
        wait_for(lambda: began)
        with s.step("queued", idle=2 * IDLE):
            assert pool.submit(lambda: "found").result() == "found"
        first.result()
    assert story(s, 1) == [SAVED]


async def test_a_task_that_the_step_only_started_is_not_hit_at_its_touch(wd):
    async def serve():
        while True:
            s.touch()
            await asyncio.sleep(0)

    async with wd.session(recover=1) as s:
        with pytest.raises(StepStalled):
            async with s.step("stuck", timeout=IDLE):
                shared = asyncio.create_task(serve())
                await forever()
        assert not shared.done()
        shared.cancel()


@pytest.mark.parametrize("where", ["here", "job"])
def test_a_shield_around_a_step_lets_it_finish(wd, watched, pools, story, where):
    def commit():
        with s.step("commit", idle=IDLE):
            watched.alerts.wait("snapshot_exported", runId=s.run_id)
            time.sleep(IDLE)

    with wd.session(recover=1) as s:
        with s.shield():
            commit() if where == "here" else pools.threads.submit(commit).result()
        assert story(s, 1) == ["session_recovered"]


async def test_a_siblings_shield_only_delays_the_stop(wd, watched, story):
    async def sibling():
        with s.shield():
            await asyncio.to_thread(watched.alerts.wait, "snapshot_exported", runId=s.run_id)

    async with wd.session(recover=1) as s:
        other = asyncio.create_task(sibling())
        await asyncio.sleep(0)
        with pytest.raises(StepStalled), s.step("stuck", idle=IDLE):
            await forever()
        await other
    assert story(s, 1) == [SAVED]


def test_a_step_that_outlasts_the_grace_in_a_shield_aborts_the_session(make_watchdog, story):
    s = make_watchdog(abort_grace=0.2).session(recover=1)
    with pytest.raises(SessionAborted), s, s.shield(), s.step("commit", idle=IDLE):
        assert story(s, 1) == ["abort_failed"]
    assert story(s, 2)[1] == ABORTED


@pytest.mark.parametrize("is_awaited", [False, True], ids=["with", "async with"])
@pytest.mark.parametrize("group", [asyncio.TaskGroup, anyio.create_task_group])
async def test_a_task_group_in_the_step_ends_with_it_and_one_around_it_does_not(
    wd, group, is_awaited
):
    children, is_over = [], asyncio.Event()

    async def shell():
        child = await asyncio.create_subprocess_exec("sleep", "600")
        children.append(process(child.pid))
        await child.wait()

    async def background():
        await is_over.wait()
        children.clear()

    def start(tasks, function):
        if group is asyncio.TaskGroup:
            tasks.create_task(function())
        else:
            tasks.start_soon(function)

    async def work(inside):
        start(inside, shell)
        start(around, background)
        with s.waiting("its start"):
            await until(lambda: children)
        await forever()

    async with wd.session(recover=1) as s, group() as around:
        with pytest.raises(StepStalled):
            if is_awaited:
                async with s.step("stuck", idle=IDLE), group() as inside:
                    await work(inside)
            else:
                with s.step("stuck", idle=IDLE):
                    async with group() as inside:
                        await work(inside)
        assert not is_alive(children[0])
        is_over.set()
    assert not children


async def test_a_job_that_the_steps_clean_up_gives_up_has_ended_too(wd, story):
    state = []

    def job():
        try:
            state.append("began")
            hang()
        finally:
            state.append("ended")

    async with wd.session(recover=1) as s:
        with pytest.raises(StepStalled), s.step("stuck", idle=IDLE), contextlib.ExitStack() as end:
            end.callback(asyncio.create_task(asyncio.to_thread(job)).cancel)
            with s.waiting("its start"):
                await until(lambda: state)
            await forever()
        assert state == ["began", "ended"]
    assert story(s, 1) == [SAVED]


@pytest.mark.parametrize(("is_awaited", "turns"), [(False, 0), (False, 2), (True, 0)])
@pytest.mark.parametrize("pause", [0, 0.1], ids=["prompt loop", "busy loop"])
async def test_a_cancel_that_a_client_sends_from_a_task_comes_first(wd, is_awaited, turns, pause):
    """As asyncpg's does. On a busy loop the keeper looks before that task has been made."""
    loop, sent = asyncio.get_running_loop(), []

    async def send_cancel():
        await asyncio.sleep(0.05)
        sent.append("cancel")

    def on_cancel(turns_left):
        time.sleep(pause)
        if turns_left:
            loop.call_soon(on_cancel, turns_left - 1)
        else:
            sent.append(asyncio.create_task(send_cancel()))

    async def query():
        reply = loop.create_future()
        reply.add_done_callback(lambda _: on_cancel(turns))
        await reply

    async with wd.session(recover=1) as s:
        with pytest.raises(StepStalled):
            if is_awaited:
                async with s.step("query", idle=IDLE):
                    await query()
            else:
                with s.step("query", idle=IDLE):
                    await query()
        assert "cancel" in sent


GREENLETS = """
import gevent
from agents_sdk import StepStalled
running = set()

def work():
    try:
        running.add(True)
        gevent.sleep(600)
    finally:
        gevent.sleep(0.05)
        running.clear()

def step():
    try:
        with s.step("stuck", idle=0.15):
            gevent.spawn(work).get()
    except StepStalled:
        return len(running)

with Watchdog(service="greenlets", abort_grace=20).session(recover=2) as s:
    say("done", running=[step(), gevent.spawn(step).get()])
"""


def test_greenlets_end_with_their_step_though_gevent_has_patched_nothing(watched):
    assert watched.agent(GREENLETS).wait("done")["running"] == [0, 0]


async def test_a_session_in_a_task_of_the_step_ends_first(wd):
    state = []

    async def helper():
        with contextlib.suppress(SessionAborted):
            async with wd.session():
                try:
                    await forever()
                finally:
                    await asyncio.sleep(2 * IDLE)
                    state.append("ended")

    async with wd.session(recover=1) as s:
        with pytest.raises(StepStalled), s.step("delegate", timeout=IDLE):
            task = asyncio.create_task(helper())
            await forever()
        assert state == ["ended"]
        await task


def test_catching_the_abort_of_a_session_in_the_step_does_not_keep_the_step_going(wd):
    went_on = []
    with wd.session(recover=1) as s, pytest.raises(StepStalled), s.step("delegate", timeout=IDLE):
        with contextlib.suppress(SessionAborted), wd.session():
            hang()
        went_on.append(True)
    assert not went_on
