"""`recover=N` on the user's own steps: what is stopped, what runs on, and when it gives up."""

import asyncio
import contextlib
import pickle
import socket
import subprocess
import threading
import time

import pytest

from abort.ways import BLOCKING_WAITS, STARTS, WAITS, Pulse, wait_for_it
from agents_sdk import Budget, SessionAborted, StepStalled, current_session
from agents_sdk.guard import DeadlineExceeded, Guard, Retry
from support.waiting import until, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

IDLE = 0.15
SAVED, ABORTED = "step_recovered", "session_aborted"


def forever():
    return asyncio.Event().wait()


def hang():
    threading.Event().wait()


def test_a_stalled_step_is_stopped_and_the_session_goes_on(wd, watched, story):
    with wd.session("ticket", recover=2) as s:
        with pytest.raises(StepStalled) as caught, s.step("search", idle=IDLE):
            hang()
        with s.step("answer"):
            s.touch()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.session_id, error.reason, error.step) == ("ticket", "no_progress", "search")
    assert error.stuck_at.endswith("in hang") and "outcome is unknown" in str(error)
    assert story(s, 1) == [SAVED]
    event = watched.alerts.wait(SAVED, incidentId=error.incident_id)
    assert (event["recoveries"], event["recoveriesLeft"]) == (1, 1)
    assert watched.snapshot(incidentId=error.incident_id)["stagnantStep"] == "search"
    assert "saved" in watched.cli("show", error.incident_id).stdout.splitlines()[0]


@pytest.mark.parametrize("recover", [0, 2])
def test_the_stall_after_the_last_recovery_aborts(wd, story, recover):
    tries = 0
    with pytest.raises(SessionAborted), wd.session(recover=recover) as s:
        while True:
            with contextlib.suppress(StepStalled), s.step("search", idle=IDLE):
                tries += 1
                hang()
    assert tries == recover + 1
    assert story(s, tries) == [SAVED] * recover + [ABORTED]


@pytest.mark.parametrize("late", [False, True])
async def test_unhandled_it_leaves_the_session_as_an_abort(wd, story, late):
    async def child():
        with s.step("search", idle=IDLE):
            await forever()

    with pytest.raises(SessionAborted) as caught:
        async with wd.session(recover=1) as s:
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(child())
            finally:
                if late:
                    await asyncio.to_thread(story, s, 1)
    assert (caught.value.reason, caught.value.step) == ("no_progress", "search")
    assert story(s, 1 + late)[-1] == ABORTED


@pytest.mark.parametrize("is_awaited", [False, True], ids=["with", "async with"])
@pytest.mark.parametrize(("kind", "way"), WAITS)
async def test_the_steps_work_has_ended_before_the_session_goes_on(
    wd, pools, pulse, tmp_path, kind, way, is_awaited
):
    sibling = Pulse(tmp_path, "sibling")

    async def work():
        (handle,) = await STARTS[kind](pulse, pools)
        with s.waiting("its start"):
            await until(lambda: pulse.beats)
        await wait_for_it(kind, way, handle)

    async def beside():
        with s.step("sibling"):
            await asyncio.to_thread(sibling.run)

    async with wd.session(recover=1) as s:
        other = asyncio.create_task(beside())
        try:
            with pytest.raises(StepStalled):
                if is_awaited:
                    async with s.step("stuck", idle=IDLE):
                        await work()
                else:
                    with s.step("stuck", idle=IDLE):
                        await work()
            beats, before = pulse.beats, sibling.beats
            await until(lambda: sibling.beats > before + 3)
            assert pulse.beats == beats
            assert asyncio.current_task().cancelling() == 0
        finally:
            sibling.end.touch()
        await other


@pytest.mark.parametrize("kind", BLOCKING_WAITS)
@pytest.mark.parametrize("where", ["main", "job"])
def test_blocking_work_has_ended_before_the_session_goes_on(wd, pools, pulse, kind, where):
    def step():
        with pytest.raises(StepStalled), s.step("stuck", idle=IDLE):
            with s.waiting("its start"):
                (handle,) = asyncio.run(STARTS[kind](pulse, pools))
                wait_for(lambda: pulse.beats)
            next(iter(BLOCKING_WAITS[kind].values()))(handle)
        return pulse.beats

    with wd.session(recover=1) as s:
        beats = step() if where == "main" else pools.threads.submit(step).result()
        time.sleep(0.06)
    assert pulse.beats == beats


async def test_a_step_that_blocks_its_loop_is_stopped_with_its_child(wd, pulse, story):
    async with wd.session(recover=1) as s:
        with pytest.raises(StepStalled), s.step("shell", idle=IDLE):
            subprocess.run(pulse.command, shell=True, capture_output=True)
        beats = pulse.beats
        await asyncio.sleep(0.06)
    assert pulse.beats == beats
    assert story(s, 1) == [SAVED]


def test_siblings_that_stall_together_are_each_recovered(wd, pools, story):
    def search(number):
        ours, theirs = socket.socketpair()
        with ours, theirs, pytest.raises(StepStalled), s.step(f"search {number}", idle=IDLE):
            ours.recv(1)

    with wd.session(recover=3) as s:
        list(pools.threads.map(search, range(3)))
    assert story(s, 3) == [SAVED] * 3


@pytest.mark.parametrize("interrupt", [True, False])
def test_a_busy_step_past_its_timeout_is_stopped_and_its_sibling_is_not(
    make_watchdog, pools, interrupt
):
    done = threading.Event()

    def sibling():
        while not done.wait(0.005):
            with s.step("healthy"):
                s.touch()

    with make_watchdog(interrupt=interrupt).session(recover=1) as s:
        job = pools.threads.submit(sibling)
        try:
            with pytest.raises(StepStalled, match="step_timeout"), s.step("busy", timeout=IDLE):
                while True:
                    time.sleep(0.005)
                    s.touch()
        finally:
            done.set()
        job.result()


async def test_only_the_innermost_step_is_stopped(wd):
    async with wd.session(recover=1) as s:
        with s.step("turn"):
            with pytest.raises(StepStalled, match="'search'"), s.step("search", idle=IDLE):
                await forever()
            await asyncio.sleep(0)


async def test_a_task_that_a_sibling_awaits_too_runs_on(wd, pulse):
    async def sibling(task):
        with s.step("sibling"):
            await task

    async with wd.session(recover=1) as s:
        shared = asyncio.create_task(pulse.arun())
        other = asyncio.create_task(sibling(shared))
        with pytest.raises(StepStalled), s.step("stuck", idle=IDLE):
            await shared
        pulse.end.touch()
        await other


def test_what_the_step_owns_is_ended_but_the_sessions_callbacks_are_not_called(wd, pulse):
    called = []
    with wd.session(recover=1) as s, subprocess.Popen(["sleep", "600"]) as kept:
        s.own(kept)
        with pytest.raises(StepStalled), s.step("stuck", idle=IDLE):
            s.on_abort(lambda: called.append(True))
            child = s.own(subprocess.Popen(["sleep", "600"]))
            hang()
        assert child.poll() is not None and kept.poll() is None and not called
        kept.kill()


def test_a_shield_in_the_step_holds_its_stop_back(wd, watched):
    finished = []
    with wd.session(recover=1) as s, pytest.raises(StepStalled), s.step("commit", idle=IDLE):
        with s.shield():
            watched.alerts.wait("snapshot_exported", runId=s.run_id)
            time.sleep(0.15)
            finished.append(True)
        hang()
    assert finished


def test_a_wait_for_a_lock_in_a_step_is_stopped(wd):
    lock = threading.Lock()
    with lock, wd.session(recover=1) as s:  # noqa: SIM117
        with pytest.raises(StepStalled, match="wait_timeout"), s.step("stuck"):
            with s.acquire(lock, "db", timeout=IDLE):
                pass


async def test_a_session_opened_in_the_step_is_aborted_with_it(wd, pulse, story):
    async with wd.session(recover=1) as s:
        with pytest.raises(StepStalled):
            async with s.step("delegate", timeout=2 * IDLE), wd.session() as child:
                await asyncio.to_thread(pulse.run)
        beats = pulse.beats
        await asyncio.sleep(0.06)
    assert pulse.beats == beats
    assert (story(s, 1), story(child, 1)) == ([SAVED], [ABORTED])


def test_a_child_inherits_recover_and_counts_for_itself(wd):
    with wd.session(recover=1):
        for _ in range(2):
            with wd.session(), pytest.raises(StepStalled), current_session().step("x", idle=IDLE):
                hang()


async def test_a_step_in_a_generator_is_stopped(wd):
    async def items():
        with contextlib.suppress(StepStalled), s.step("stream", idle=IDLE):
            yield 1
            await forever()
        yield 2

    async with wd.session(recover=1) as s:
        assert [each async for each in items()] == [1, 2]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_guard_treats_it_as_a_timeout(wd, is_async):
    guard, calls = Guard("search", idle=IDLE, retry=Retry(attempts=2, base=0.01)), []

    async def call(hangs):
        def blocking():
            calls.append(None)
            return hang() if len(calls) in hangs else "found"

        if is_async:
            return await guard.acall(asyncio.to_thread, blocking)
        return await asyncio.to_thread(guard.call, blocking)

    async with wd.session(recover=3):
        assert await call({1}) == "found"
        with pytest.raises(DeadlineExceeded, match="stalled") as caught:
            await call({3, 4})
    assert caught.value.limit == "timeout" and len(calls) == 4


def test_a_stage_that_stalls_is_checked_before_it_runs_again(make_watchdog, tmp_path):
    wd, order = make_watchdog(checkpoints=f"sqlite:///{tmp_path}/stages.db"), []
    with wd.session("order", recover=1) as s:
        with pytest.raises(StepStalled):
            s.once("pay", lambda: order.append("paid") or hang(), idle=IDLE)
        assert s.once("pay", order.clear, check=lambda: order) == ["paid"]


@pytest.mark.parametrize("options", [{"idle": IDLE}, {"timeout": IDLE}], ids=["outside", "timeout"])
def test_these_stalls_abort_at_once(wd, story, options):
    s = wd.session(recover=2, **options)
    with pytest.raises(SessionAborted), s, contextlib.ExitStack() as steps:
        if "timeout" in options:
            steps.enter_context(s.step("long"))
        hang()
    assert story(s, 1) == [ABORTED]


def test_a_spent_budget_and_an_operator_abort_at_once(wd, watched):
    with pytest.raises(SessionAborted, match="budget"):  # noqa: SIM117
        with wd.session(recover=2, budget=Budget(tokens=1)) as s, s.step("model"):
            s.spend(tokens=2)
    with pytest.raises(SessionAborted, match="operator"), wd.session(recover=2) as s:
        order = threading.Thread(target=watched.cli, args=("abort", s.id))
        with s.step("long"):
            watched.wait_for_step("long")
            order.start()
            hang()
    order.join()


def test_an_observed_session_is_only_reported(wd, watched, story):
    with wd.session(recover=1, observe=True) as s:
        with s.step("slow", idle=IDLE):
            watched.alerts.wait("snapshot_exported", runId=s.run_id)
        assert story(s, 1) == ["session_recovered"]


@pytest.mark.parametrize("how", ["with", "async with", "blocking"])
async def test_a_step_that_cannot_be_stopped_aborts_the_session(make_watchdog, pools, story, how):
    wd, lock, went_on = make_watchdog(abort_grace=0.3), threading.Lock(), []

    def blocking():
        with contextlib.suppress(StepStalled), s.step("stuck", idle=IDLE):
            pools.threads.submit(lock.acquire).result()

    with lock:
        with pytest.raises(SessionAborted, match="no_progress"):
            async with wd.session(recover=2) as s:
                with contextlib.suppress(StepStalled):
                    if how == "blocking":
                        await asyncio.to_thread(blocking)
                    elif how == "with":
                        with s.step("stuck", idle=IDLE):
                            await asyncio.to_thread(lock.acquire)
                    else:
                        async with s.step("stuck", idle=IDLE):
                            await asyncio.to_thread(lock.acquire)
                went_on.append(True)
        assert not went_on
        assert await asyncio.to_thread(story, s, 1) == ["abort_failed"]
    assert story(s, 2)[1] == ABORTED
    assert asyncio.current_task().cancelling() == 0


def test_a_step_whose_exit_is_never_called_aborts_the_session(wd):
    with pytest.raises(SessionAborted), wd.session(recover=1) as s:
        s.step("by hand", idle=IDLE).__enter__()
        hang()


async def test_a_cancel_from_outside_wins(wd):
    unwinding = asyncio.Event()

    async def agent():
        async with wd.session(recover=1) as s, s.step("stuck", idle=IDLE):
            try:
                await forever()
            finally:
                unwinding.set()
                await forever()

    task = asyncio.create_task(agent())
    await unwinding.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("recover", [-1, 1.5, True, "2", 1001, float("inf")])
def test_a_bad_count_is_refused(wd, recover):
    with pytest.raises((TypeError, ValueError), match=r"recover=.* Give"):
        wd.session(recover=recover)
