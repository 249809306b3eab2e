"""What an abort stops, leaves and spares, however the work was started and waited for."""

import asyncio
import concurrent.futures as futures
import contextlib
import operator as operator_module
import os
import re
import subprocess
import tempfile
import threading
import time
from multiprocessing.pool import ThreadPool
from types import SimpleNamespace

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from abort.ways import (
    AWAITS,
    BLOCKING_WAITS,
    EVENT_KINDS,
    FORK,
    HAND_OVERS,
    STARTS,
    WAITS,
    Pulse,
    in_a_block,
    in_a_task,
    wait_for_it,
)
from agents_sdk import SessionAborted, current_session
from support.waiting import until, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def pools():
    with (
        futures.ProcessPoolExecutor(4, FORK) as processes,
        futures.ThreadPoolExecutor(8) as threads,
    ):
        # Forked first, so that no worker holds the pipes of what a test starts.
        processes.submit(int).result()
        yield SimpleNamespace(threads=threads, processes=processes)


@pytest.fixture
def pulse(tmp_path, pools):
    yield (pulse := Pulse(tmp_path, "pulse"))
    pulse.end.touch()


async def beat_on(pulses, beats=3):
    before = [each.beats for each in pulses]
    await until(lambda: all(e.beats >= n + beats for e, n in zip(pulses, before, strict=True)))


async def abort_among(wd, operator, pools, folder, plan):
    """Each of `plan` is (kind, way, role, hand-over). Checks the world against the roles."""
    pulses = [Pulse(folder, f"pulse{n}") for n in range(len(plan))]
    clock, handles, s = Pulse(folder, "clock"), {}, wd.session()
    ticking = asyncio.create_task(clock.arun())

    async def start(*roles):
        for n, (kind, _, role, _) in enumerate(plan):
            if role in roles:
                (handles[n],) = await STARTS[kind](pulses[n], pools)

    async def block():
        async with s:
            await start("waited", "not waited")
            waits = [
                wait_for_it(kind, way, handles[n], hand_over)
                for n, (kind, way, role, hand_over) in enumerate(plan)
                if role != "not waited"
            ]
            await (waits[0] if len(waits) == 1 else asyncio.gather(asyncio.Event().wait(), *waits))

    try:
        await start("outside")
        blocked = asyncio.create_task(block())
        await beat_on(pulses)
        await asyncio.to_thread(operator.snapshot, s)
        await beat_on([clock])
        incident = operator.abort(s)
        with pytest.raises(SessionAborted):
            await blocked
        (report,) = await until(lambda: operator.reports("aborted", incident=incident))

        is_own = [role == "waited" or (role != "outside" and "job" in k) for k, _, role, _ in plan]
        stopped = [each for each, own in zip(pulses, is_own, strict=True) if own]
        before = [each.beats for each in stopped]
        await beat_on([clock, *(each for each in pulses if each not in stopped)], beats=5)
        assert [each.beats for each in stopped] == before
        left = [
            EVENT_KINDS.get(kind, "process")
            for kind, _, role, _ in plan
            if role == "not waited" and "job" not in kind
        ]
        assert sorted(each["kind"] for each in report["leftRunning"]) == sorted(left)
        assert pools.threads.submit(int, "1").result() == pools.processes.submit(int, "1").result()
    finally:
        for each in (clock, *pulses):
            each.end.touch()
        await ticking
        for handle in handles.values():
            if isinstance(handle, asyncio.subprocess.Process):
                await handle.wait()


@pytest.mark.parametrize("role", ["waited", "outside"])
@pytest.mark.parametrize(("kind", "way"), WAITS)
async def test_what_it_waits_for_is_stopped_only_if_it_started_that(
    wd, operator, pools, tmp_path, kind, way, role
):
    await abort_among(wd, operator, pools, tmp_path, [(kind, way, role, "to_thread")])


@pytest.mark.parametrize("kind", STARTS)
async def test_what_it_does_not_wait_for_is_left_and_named_unless_it_is_a_job(
    wd, operator, pools, tmp_path, kind
):
    await abort_among(wd, operator, pools, tmp_path, [(kind, None, "not waited", None)])


PIECE = st.builds(
    lambda wait, role, hand_over: (*wait, role, hand_over),
    st.sampled_from(WAITS),
    st.sampled_from(["waited", "not waited", "outside"]),
    st.sampled_from(list(HAND_OVERS)),
)


@settings(max_examples=20)
@given(st.lists(PIECE, min_size=2, max_size=4), st.sampled_from([asyncio.run, uvloop.run]))
def test_any_mix_of_work_ends_as_its_roles_say(wd, operator, pools, tmp_path, plan, run):
    run(abort_among(wd, operator, pools, tempfile.mkdtemp(dir=tmp_path), plan))


def abort_from_outside(operator, s, pulse):
    def abort():
        wait_for(lambda: pulse.beats >= 3)
        operator.snapshot(s)
        before = pulse.beats
        wait_for(lambda: pulse.beats >= before + 3)
        operator.abort(s)

    threading.Thread(target=abort).start()


def assert_stopped(operator, pulse):
    assert operator.wait("aborted")["leftRunning"] == []
    before, clock = pulse.beats, Pulse(pulse.file.parent, "clock")
    with subprocess.Popen(clock.command, shell=True):
        wait_for(lambda: clock.beats >= 5)
        clock.end.touch()
    assert pulse.beats == before


def start_now(kind, pulse, pools):
    with pytest.raises(StopIteration) as result:
        STARTS[kind](pulse, pools).send(None)
    return result.value.value[0]


@pytest.mark.parametrize(
    ("kind", "way"), [(k, w) for k in BLOCKING_WAITS for w in BLOCKING_WAITS[k]]
)
@pytest.mark.parametrize("place", [in_a_block, in_a_task])
def test_the_main_thread_s_work_is_stopped_too(wd, operator, pools, pulse, kind, way, place):
    abort_from_outside(operator, s := wd.session(), pulse)
    with pytest.raises(SessionAborted):
        place(s, lambda: BLOCKING_WAITS[kind][way](start_now(kind, pulse, pools)))
    assert_stopped(operator, pulse)


def through_fork(command):
    if (pid := os.fork()) == 0:
        os.execvp("sh", ["sh", "-c", command])
    os.waitpid(pid, 0)


def in_a_process_pool(command):
    with futures.ProcessPoolExecutor(1, FORK) as pool:
        pool.submit(subprocess.run, command, shell=True).result()


def in_a_pipeline(command):
    first = subprocess.Popen(command, shell=True, stdout=subprocess.PIPE)
    subprocess.run("cat", stdin=first.stdout)


COMMANDS = {
    "pipeline": in_a_pipeline,
    "run": lambda command: subprocess.run(command, shell=True, capture_output=True),
    "orphan": lambda command: subprocess.run(f"{command} &", shell=True, capture_output=True),
    "system": lambda command: os.system(command),
    "popen": lambda command: os.popen(command).read(),
    "spawn": lambda command: os.waitpid(
        os.posix_spawnp("sh", ["sh", "-c", command], os.environ), 0
    ),
    "fork": through_fork,
    "process pool": in_a_process_pool,
}


@pytest.mark.parametrize("where", ["main", "worker"])
@pytest.mark.parametrize("way", COMMANDS)
@pytest.mark.parametrize("place", [in_a_block, in_a_task])
def test_a_command_is_stopped_with_all_its_descendants(
    wd, operator, pools, pulse, way, where, place
):
    abort_from_outside(operator, s := wd.session(), pulse)

    def work():
        place(s, lambda: COMMANDS[way](pulse.command))

    with pytest.raises(SessionAborted):
        work() if where == "main" else pools.threads.submit(work).result()
    assert_stopped(operator, pulse)


def test_a_child_is_stopped_when_the_abort_comes_through_a_touch(wd, operator, pulse):
    with pytest.raises(SessionAborted), wd.session() as s:
        child = subprocess.Popen(pulse.command, shell=True)
        operator.abort(s)
        while child.poll() is None:
            s.touch()
    assert_stopped(operator, pulse)


def test_a_queued_job_is_dropped(wd, operator, pulse):
    ran = []
    with futures.ThreadPoolExecutor(1) as pool:
        abort_from_outside(operator, s := wd.session(), pulse)
        with pytest.raises(SessionAborted), s:
            pool.submit(pulse.run)
            queued = pool.submit(ran.append, "queued")
            threading.Event().wait()
        assert_stopped(operator, pulse)
    assert queued.done() and not ran


def test_a_shared_child_that_it_reads_from_serves_the_next_session(wd, operator, pools):
    with subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        with pytest.raises(SessionAborted), wd.session() as s:
            read = pools.threads.submit(lambda: cat.stdout.readline())
            wait_for(lambda: len(operator.snapshot(s)["threads"]) == 2)
            operator.abort(s)
            read.result()
        operator.wait("aborted")
        cat.stdin.write(b"next\n")
        assert cat.stdout.readline() == b"next\n"


@pytest.mark.parametrize("way", ["await", "wait"])
async def test_a_task_that_another_session_awaits_too_is_left(wd, operator, pulse, way):
    tasks, first = [], wd.session()

    async def use(s):
        async with s:
            tasks[:] = tasks or [asyncio.create_task(pulse.arun())]
            await AWAITS["task"][way](tasks[0])

    one, other = asyncio.create_task(use(first)), asyncio.create_task(use(wd.session()))
    await beat_on([pulse])
    operator.abort(first)
    with pytest.raises(SessionAborted):
        await one
    (report,) = await until(lambda: operator.reports("aborted"))
    assert [each["kind"] for each in report["leftRunning"]] == ["task"]
    pulse.end.touch()
    await other
    assert not tasks[0].cancelled()


async def test_clean_up_may_start_work_of_its_own(wd, operator, tmp_path):
    with pytest.raises(SessionAborted):
        async with wd.session() as s:
            try:
                operator.abort(s)
                await asyncio.Event().wait()
            finally:
                command = f"sleep 0.4; touch {tmp_path}/cleaned"
                await asyncio.to_thread(subprocess.run, command, shell=True)
    assert (tmp_path / "cleaned").exists()


def test_a_thread_that_it_happened_to_start_keeps_its_other_sessions(wd, operator, pulse):
    outcome = []

    def serve():
        with wd.session("someone else's"):
            pulse.run()
        outcome.append("served")

    abort_from_outside(operator, s := wd.session(), pulse)
    with pytest.raises(SessionAborted), s:
        (server := threading.Thread(target=serve, name="server")).start()
        threading.Event().wait()
    assert [each["name"] for each in operator.wait("aborted")["leftRunning"]] == ["server"]
    pulse.end.touch()
    server.join()
    assert outcome == ["served"]


def test_a_job_in_a_session_of_its_own_is_left(wd, operator, pools, pulse):
    def independent():
        with wd.session(parent=False):
            pulse.run()
        return "done"

    abort_from_outside(operator, s := wd.session(), pulse)
    with pytest.raises(SessionAborted), s:
        job = pools.threads.submit(independent)
        time.sleep(600)
    assert [each["kind"] for each in operator.wait("aborted")["leftRunning"]] == ["job"]
    pulse.end.touch()
    assert job.result() == "done"


def test_a_process_job_that_resists_is_an_honest_failure(make_watchdog, operator, pools, pulse):
    abort_from_outside(operator, s := make_watchdog(abort_grace=0.3).session(), pulse)
    with pytest.raises(SessionAborted), s:
        pools.processes.submit(swallow_everything, pulse).result()
    assert [each["kind"] for each in operator.wait("failed")["notStopped"]] == ["job"]
    assert not operator.reports("aborted")
    pulse.end.touch()
    operator.wait("aborted")


def swallow_everything(pulse):
    while not pulse.end.exists():
        with contextlib.suppress(BaseException):
            pulse.run()


REQUESTS = {
    "apply": lambda pool, run: pool.apply(run),
    "map": lambda pool, run: pool.map(operator_module.call, [run] * 5),
    "imap": lambda pool, run: list(pool.imap(operator_module.call, [run] * 5, chunksize=2)),
}


@pytest.mark.parametrize("request_", REQUESTS)
@pytest.mark.parametrize("make", [FORK.Pool, ThreadPool], ids=["processes", "threads"])
def test_a_multiprocessing_pool_s_jobs_are_stopped(wd, operator, pulse, make, request_):
    with make(2) as pool:
        abort_from_outside(operator, s := wd.session(), pulse)
        with pytest.raises(SessionAborted), s:
            REQUESTS[request_](pool, pulse.run)
        assert_stopped(operator, pulse)
        assert pool.map(int, "12") == [1, 2]


def backtrack(pulse):
    for _ in range(9):
        pulse.beat()
    re.match("(a+)+$", "a" * 99 + "b")


def test_a_process_job_that_holds_the_gil_is_stopped(wd, operator, pools, pulse):
    with pytest.raises(SessionAborted), wd.session() as s:
        job = pools.processes.submit(backtrack, pulse)
        wait_for(lambda: pulse.beats == 9)
        operator.abort(s)
        job.result()
    assert isinstance(job.exception(), SessionAborted)


async def test_a_task_that_passes_no_hook_is_stopped(wd, operator, pulse):
    with pytest.raises(SessionAborted):
        async with wd.session() as s:
            task = asyncio.Task(pulse.arun())
            asyncio.get_running_loop().call_soon(operator.abort, s)
            await asyncio.wait([task])
    await until(lambda: operator.reports("aborted"))
    assert task.cancelled()


@pytest.mark.parametrize("hand_over", HAND_OVERS)
async def test_every_thread_that_it_starts_knows_the_session(wd, hand_over):
    def in_a_thread_of_a_job():
        seen = [current_session()]
        (thread := threading.Thread(target=lambda: seen.append(current_session()))).start()
        thread.join()
        return seen

    async with wd.session() as s:
        assert await HAND_OVERS[hand_over](in_a_thread_of_a_job) == [s, s]
    assert [each.id for each in await HAND_OVERS[hand_over](in_a_thread_of_a_job)] == [None, None]


def test_a_runner_from_before_the_session_works_for_each_in_turn(wd):
    async def look():
        return current_session().id

    with asyncio.Runner() as runner:
        seen = [runner.run(look())]
        for id in ("first", "second"):
            with wd.session(id):
                seen.append(runner.run(look()))
        assert [*seen, runner.run(look())] == [None, "first", "second", None]


def test_a_new_thread_with_the_number_of_one_that_left_its_session_open_is_spared(
    make_watchdog, operator
):
    session, done, errors = make_watchdog(abort_grace=0.5).session(), threading.Event(), []

    def healthy():
        try:
            while not done.is_set():
                time.sleep(0.01)
        except BaseException as error:
            errors.append(error)

    (first := threading.Thread(target=lambda: session.__enter__())).start()
    first.join()
    threads = []
    try:
        while first.ident not in [each.ident for each in threads]:
            threads.append(threading.Thread(target=healthy))
            threads[-1].start()
            assert len(threads) < 100
        operator.wait("failed", incident=operator.abort(session))
    finally:
        done.set()
    for each in threads:
        each.join()
    assert errors == []
