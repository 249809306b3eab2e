"""An abort that lands in a stage, or between its effect and its storing."""

import asyncio
import contextlib
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk import SessionAborted
from support.waiting import until, wait_for
from workflow.stages import fail, interrupt, never, states


@contextlib.contextmanager
def locked_after_the_effect(wd, then):
    """Yields a stage whose result must wait for the store, while `then` runs on a thread."""
    locker = None

    def hold():
        try:
            wait_for(lambda: locker and locker.in_transaction)
            then()
        finally:
            locker.close()

    def charge():
        nonlocal locker
        locker = sqlite3.connect(wd.checkpoints.location, check_same_thread=False)
        locker.execute("BEGIN IMMEDIATE")
        return "charged"

    with ThreadPoolExecutor() as pool:
        held = pool.submit(hold)
        yield charge
        held.result()


@pytest.mark.parametrize("way", ["main thread", "worker thread", "task"])
def test_an_abort_after_the_effect_waits_until_the_result_is_stored(wd, operator, way):
    session = wd.session("order")

    def abort():
        wait_for(lambda: session._run.abort.shields)
        operator.abort(session)
        wait_for(lambda: session._run.stop)
        time.sleep(0.1)  # The ladder's chance to do harm.

    def blocking():
        with session as s:
            s.once("charge", charge)
            s.once("ship", never)

    async def awaiting():
        async with session as s:
            await s.aonce("charge", charge)
            await s.aonce("ship", never)

    with (
        locked_after_the_effect(wd, abort) as charge,
        ThreadPoolExecutor() as pool,
        pytest.raises(SessionAborted),
    ):
        if way == "task":
            asyncio.run(awaiting())
        else:
            blocking() if way == "main thread" else pool.submit(blocking).result()
    assert states(wd) == {"charge": True}


async def test_a_cancel_after_the_effect_waits_too(wd):
    loop, cancelled = asyncio.get_running_loop(), threading.Event()
    async with wd.session("order") as s:
        with locked_after_the_effect(wd, lambda: cancelled.wait(30)) as charge:
            task = asyncio.create_task(s.aonce("charge", charge))
            await until(lambda: s._run.abort.shields)
            task.cancel()
            loop.call_later(0.05, cancelled.set)
            with pytest.raises(asyncio.CancelledError):
                await task
            assert cancelled.is_set()
        assert await s.aonce("charge", never) == "charged"


def test_a_stage_that_finishes_untouched_by_the_abort_is_kept(make_watchdog, sqlite_url, operator):
    wd = make_watchdog(interrupt=False, checkpoints=sqlite_url)
    with pytest.raises(SessionAborted), wd.session("order") as s:
        s.once("charge", lambda: operator.abort(s) and bool(wait_for(lambda: s._run.stop)))
        never()
    assert states(wd) == {"charge": True}


def swallow_abort(operator, session):
    with contextlib.suppress(BaseException):
        operator.abort(session)
        time.sleep(30)
    return "half"


def test_what_a_stage_returns_after_swallowing_the_abort_is_not_stored(wd, operator):
    with pytest.raises(SessionAborted), wd.session("order") as s:
        try:
            s.once("read", lambda: swallow_abort(operator, s))
        finally:
            s.once("clean up", lambda: 1)
    assert states(wd) == {"read": False, "clean up": True}


@pytest.mark.parametrize("then", [lambda: True, fail], ids=["agrees", "raises"])
@pytest.mark.parametrize("role", ["verify", "preflight"])
def test_a_judge_that_swallowed_the_abort_is_not_believed(wd, operator, role, then):
    def judge(*_):
        swallow_abort(operator, s)
        return then()

    verified = {"check": lambda: "found", "verify": judge, "compensate": never}
    options = verified if role == "verify" else {"preflight": {"ready": judge}}
    with pytest.raises(SessionAborted), wd.session("order") as s:
        interrupt(s, "ship")
        s.once("ship", never, **options)
    assert states(wd) == {"ship": False}


def test_a_parents_stage_is_not_stored_if_the_child_that_ran_it_was_aborted(wd, operator):
    with wd.session("order") as s, pytest.raises(SessionAborted), wd.session("part") as child:
        s.once("read", lambda: swallow_abort(operator, child))
    assert states(wd) == {"read": False}


def test_a_slow_store_is_a_declared_wait_that_only_an_abort_ends(stack, sqlite_url):
    wd = stack.watchdog(checkpoints=sqlite_url)
    with wd.session("order") as s:
        s.once("reserve", lambda: 1)

    def work():
        with wd.session("order", idle=1) as s:
            s.once("charge", never)

    locker = sqlite3.connect(wd.checkpoints.location)
    with ThreadPoolExecutor() as pool, contextlib.closing(locker):
        locker.execute("BEGIN IMMEDIATE")
        job = pool.submit(work)
        wait_for(lambda: any(each.get("step") == "checkpoint store" for each in stack.records()))
        stack.watched_for(1.1)
        assert stack.alerts.types() == []
        assert stack.cli("abort", "order").returncode == 0
        assert job.exception(30).reason == "operator"


def test_what_a_stage_reads_from_a_socket_that_the_abort_ended_is_not_stored(
    make_watchdog, sqlite_url, operator
):
    wd = make_watchdog(interrupt=False, checkpoints=sqlite_url)
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(SessionAborted), wd.session("order") as s:
        s.own(ours)
        s.once("read", lambda: operator.abort(s) and ours.recv(10).decode())
    assert states(wd) == {"read": False}


def test_a_worker_thread_that_waits_for_its_checks_is_freed(wd, operator):
    session = wd.session("order")

    def work():
        with session as s:
            s.once("ship", never, preflight={"in stock": bool})

    with ThreadPoolExecutor() as pool:
        job = pool.submit(work)
        wait_for(lambda: session._run.diagnostics.unmet)
        operator.abort(session)
        assert isinstance(job.exception(30), SessionAborted)
    assert states(wd) == {}
