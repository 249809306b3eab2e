"""Timeouts that really stop the call. These run on the real clock."""

import asyncio
import random
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk import Budget, SessionAborted, Watchdog
from agents_sdk.guard import Breaker, DeadlineExceeded, Guard, Retry
from support.waiting import PATIENCE, until, wait_for

QUICK = Guard("g", timeout=0.05)


def in_worker(function):
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(function).result(PATIENCE)
        assert pool.submit(int).result(PATIENCE) == 0
        return result


def on_loop(function):
    async def blocking():
        result = function()
        await asyncio.sleep(0)
        assert not asyncio.current_task().cancelling()
        return result

    return asyncio.run(blocking())


PLACES = {
    "here": lambda function: function(),
    "worker": in_worker,
    "loop": on_loop,
    "worker's loop": lambda function: in_worker(lambda: on_loop(function)),
}
anywhere = pytest.mark.parametrize("run", PLACES.values(), ids=PLACES)


def spin(seconds=PATIENCE):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def read(connection):
    with connection:
        connection.sendall(b"?")
        return connection.recv(1)


async def test_an_async_timeout_cancels_is_retried_and_counts_against_the_breaker(server):
    connections = [await asyncio.open_connection(*server.address) for _ in range(2)]

    async def ask():
        reader, writer = connections.pop()
        try:
            await reader.read()
        finally:
            writer.close()

    breaker = Breaker(1)
    guard = Guard("ask", timeout=0.05, retry=Retry(2, base=0), breaker=breaker)
    with pytest.raises(DeadlineExceeded, match=r"'ask' did not finish within 0\.05 s") as raised:
        await guard.acall(ask)
    assert raised.value.limit == "timeout" and breaker.state == "open"
    assert not asyncio.current_task().cancelling()
    await until(lambda: len(server.disconnects) == 2)


async def test_the_total_cuts_an_attempt_short_and_is_not_the_services_fault():
    breaker = Breaker(1)
    guard = Guard("g", timeout=60, total=0.05, retry=Retry(base=0), breaker=breaker)
    outcome = await guard.aoutcome(asyncio.Event().wait)
    assert (outcome.failure, outcome.error.limit) == ("out_of_time", "total")
    assert outcome.attempts <= 1 and breaker.state == "closed"


@anywhere
def test_a_blocked_read_is_stopped_and_the_server_sees_the_disconnect(server, run):
    connection = socket.create_connection(server.address)
    outcome = run(lambda: Guard("g", timeout=0.2).outcome(read, connection))
    assert (outcome.failure, outcome.error.limit) == ("transient", "timeout")
    assert ", in read\n" in "".join(traceback.format_exception(outcome.error))
    wait_for(lambda: server.disconnects)


@anywhere
def test_python_code_is_stopped_though_it_catches_every_exception(run):
    def stubborn():
        for _ in range(3):
            try:
                spin(PATIENCE / 2)
            except Exception:
                pytest.fail("The interruption was caught.")

    assert run(lambda: QUICK.outcome(stubborn)).error.limit == "timeout"


@pytest.mark.parametrize("run", [PLACES["here"], in_worker], ids=["here", "worker"])
def test_a_child_process_and_an_inner_loop_are_stopped(run):
    guard = Guard("g", timeout=0.2)
    assert run(lambda: guard.outcome(subprocess.run, ["sleep", "600"])).failure == "transient"
    assert run(lambda: QUICK.outcome(lambda: asyncio.run(asyncio.sleep(600)))).failure


def test_a_workers_sleep_cannot_be_stopped_and_times_out_when_it_returns():
    after = []

    def nap():
        time.sleep(1)
        after.append("went on")

    assert in_worker(lambda: QUICK.outcome(nap)).failure == "transient" and not after


def test_a_result_that_follows_a_swallowed_interruption_is_void():
    def swallow():
        try:
            spin()
        except BaseException:
            return "half a reply"

    assert QUICK.outcome(swallow).error.limit == "timeout"


def test_with_interruption_forbidden_a_late_call_runs_to_its_end(shared_redis, namespace):
    assert Guard("g", timeout=0.01, interrupt=False).outcome(spin, 0.1)
    with Watchdog(shared_redis.url, namespace=namespace, interrupt=False) as wd, wd.session():
        assert Guard("g", timeout=0.01).outcome(spin, 0.1)


@pytest.mark.parametrize("outer_is_nearer", [True, False])
@pytest.mark.parametrize("run", [PLACES["here"], in_worker], ids=["here", "worker"])
def test_nested_timeouts_are_each_raised_by_their_own_guard(run, outer_is_nearer):
    near, far = Guard("near", timeout=0.05), Guard("far", timeout=60)
    outer, inner = (near, far) if outer_is_nearer else (far, near)
    assert str(run(lambda: outer.outcome(inner.call, spin)).error).startswith("'near' did not")


@anywhere
def test_a_timeout_never_lands_after_the_call_has_returned(run):
    chance, endings = random.Random(6), set()

    def work(seconds, sleeps, fails):
        (time.sleep if sleeps else spin)(seconds)
        if fails:
            raise KeyError

    def race():
        for _ in range(120):
            guard = Guard("g", timeout=0.001)
            sleeps, fails = chance.random() < 0.5, chance.random() < 0.5
            outcome = guard.outcome(work, chance.uniform(0, 0.002), sleeps, fails)
            endings.add(outcome.failure)
            work(0.001, not sleeps, False)  # A late one would land here.
        endings.add(guard.outcome(spin).failure)
        work(0.05, True, False)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        run(race)
    finally:
        sys.setswitchinterval(interval)
    assert endings == {None, "defect", "transient"}


@anywhere
def test_a_timeout_in_a_session_aborts_nothing(wd, run):
    def work():
        with wd.session() as s:
            outcome = QUICK.outcome(spin)
            s.touch()
        return outcome

    assert run(work).failure == "transient"


@pytest.mark.parametrize("run", [PLACES["here"], in_worker], ids=["here", "worker"])
def test_an_abort_stays_an_abort_though_the_timeout_passes_as_it_unwinds(wd, wire, run):
    reached = []

    def slow_to_clean_up(session):
        try:
            session.spend(usd=2)
        finally:
            spin()

    def work():
        with pytest.raises(SessionAborted), wd.session(budget=Budget(usd=1)) as s:
            reached.append(
                Guard("g", timeout=0.3, retry=Retry(base=0)).outcome(slow_to_clean_up, s)
            )

    run(work)
    assert not reached and wait_for(lambda: wire.reports("aborted"))


@anywhere
def test_an_operators_abort_of_a_timed_call_is_no_timeout(wd, wire, server, run):
    attempts = []

    def ask(session):
        attempts.append(wire.ask(session, "abort"))
        read(socket.create_connection(server.address))

    def work():
        with pytest.raises(SessionAborted) as raised, wd.session() as s:
            Guard("g", timeout=60, retry=Retry(base=0)).outcome(ask, s)
        return raised.value

    assert run(work).reason == "operator" and len(attempts) == 1


def test_a_timeout_works_in_a_shield_that_holds_an_abort_back(wd):
    def overspend(session):
        session.spend(usd=2)
        spin()

    with pytest.raises(SessionAborted), wd.session(budget=Budget(usd=1)) as s, s.shield():
        outcome = Guard("g", timeout=0.2).outcome(overspend, s)
    assert outcome.error.limit == "timeout"


def test_the_main_threads_sleep_is_stopped_with_no_watchdog_and_in_a_forked_child():
    source = """if True:
        import math, os, time
        from agents_sdk.guard import Guard, time_left
        guard = Guard("g", timeout=0.05)

        def fork():
            if pid := os.fork():
                return pid
            time.sleep(1.2)  # Past the parent's timeout, which is not the child's.
            is_free = time_left() == math.inf
            os._exit(0 if is_free and guard.outcome(time.sleep, 600).failure == "transient" else 1)

        assert guard.outcome(time.sleep, 600).failure == "transient"
        pid = Guard("g", timeout=1).call(fork)
        assert os.waitpid(pid, 0)[1] == 0
    """
    subprocess.run([sys.executable, "-c", source], check=True, timeout=PATIENCE)


def test_many_workers_time_out_together():
    never = threading.Event()

    def poll():
        while not never.wait(0.01):
            pass

    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(lambda _: QUICK.outcome(poll), range(24), timeout=PATIENCE))
    assert {each.failure for each in outcomes} == {"transient"}


@pytest.mark.parametrize("block", ["step", "shield"])
def test_a_timeout_that_lands_as_a_block_exits_leaves_it_closed(wd, operator, tmp_path, block):
    holder = sqlite3.connect(tmp_path / "db")
    holder.execute("BEGIN EXCLUSIVE")

    def work():
        with wd.session() as s:

            def write():
                with s.step("write") if block == "step" else s.shield():
                    sqlite3.connect(tmp_path / "db", timeout=0.8).execute("CREATE TABLE t (a)")

            with pytest.raises(TimeoutError):
                Guard("g", timeout=0.2).call(write)
            assert operator.snapshot(s)["openSteps"] == []
            operator.abort(s)
            threading.Event().wait()

    with pytest.raises(SessionAborted):
        in_worker(work)


@pytest.mark.parametrize("where", [lambda call: call(), in_worker])
def test_a_timeout_ends_the_call_s_own_child_and_no_other(where):
    children = []

    def run():
        children.append(subprocess.Popen(["sleep", "600"]))
        children[0].wait()

    with subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        for call in (run, cat.stdout.readline, lambda: time.sleep(600)):
            with pytest.raises(TimeoutError):
                where(lambda call=call: Guard("g", timeout=0.5).call(call))
        assert children[0].wait() < 0
        assert cat.communicate(b"alive")[0] == b"alive"


async def test_an_async_timeout_stops_the_thread_that_the_call_awaited():
    freed = threading.Event()

    def tool():
        try:
            threading.Event().wait()
        finally:
            freed.set()

    with pytest.raises(TimeoutError):
        await Guard("g", timeout=0.3).acall(asyncio.to_thread, tool)
    await until(freed.is_set)
