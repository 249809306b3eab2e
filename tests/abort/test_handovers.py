"""Work that changes hands: generators resumed in other contexts, and threads that are awaited."""

import asyncio
import contextlib
import contextvars
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk import SessionAborted, current_session
from support.waiting import until, wait_for


def test_a_touch_finds_its_generators_step_from_any_context(wd):
    def stream(s):
        with s.step("model") as step:
            yield
            before = step.last
            s.touch()
            yield step.last > before
            with s.step("parse") as inner:
                yield inner.parent is step

    with wd.session() as s:
        items = stream(s)
        assert [contextvars.copy_context().run(next, items) for _ in range(3)] == [None, True, True]
        items.close()


def test_a_generator_finds_its_session_from_any_context(wd):
    def stream():
        with wd.session("ticket"):
            while True:
                yield current_session().id

    items = stream()
    assert [contextvars.Context().run(next, items) for _ in range(2)] == ["ticket", "ticket"]
    assert current_session().id is None
    items.close()


def spin(running, name, done):
    running.add(name)
    try:
        while not done.is_set():
            time.sleep(0.01)
    finally:
        running.remove(name)
    return name


@pytest.fixture
def done():
    yield (event := threading.Event())
    event.set()


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("how", ["join", "map"])
def test_aborted_means_that_the_threads_waited_for_have_stopped(wd, operator, done, how):
    running, pool = set(), ThreadPoolExecutor()

    def work(name):
        spin(running, name, done)

    def abort_once_waiting(count):
        wait_for(lambda: len(running) == count, "the threads")
        wait_for(lambda: len(operator.snapshot(s)["threads"]) == count + 1, "the wait")
        operator.abort(s)

    s = wd.session()
    threading.Thread(target=abort_once_waiting, args=(1 if how == "join" else 3,)).start()
    with pytest.raises(SessionAborted), s:
        if how == "join":
            (thread := threading.Thread(target=work, args="a")).start()
            thread.join()
        else:
            list(pool.map(work, "abc"))
    operator.wait("aborted")
    assert not running


async def test_a_job_that_two_sessions_await_outlives_one_of_them(wd, operator, done):
    running, sessions = set(), []
    job = ThreadPoolExecutor().submit(spin, running, "model", done)

    async def use():
        async with wd.session() as s:
            sessions.append(s)
            return await asyncio.wrap_future(job)

    first, second = asyncio.create_task(use()), asyncio.create_task(use())
    await until(lambda: running and len(sessions) == 2)
    operator.abort(sessions[0])
    with pytest.raises(SessionAborted):
        await first
    await until(lambda: operator.reports("aborted"))
    done.set()
    assert await second == "model"


async def test_a_job_that_was_stopped_fails_with_an_ordinary_exception(wd, operator, done):
    running = set()
    with pytest.raises(SessionAborted):
        async with wd.session() as s:
            job = ThreadPoolExecutor().submit(spin, running, "model", done)
            await until(lambda: running)
            asyncio.get_running_loop().call_soon(operator.abort, s)
            await asyncio.wrap_future(job)
    await until(job.done)
    assert isinstance(job.exception(), SessionAborted)


def test_a_label_with_a_secrets_name_is_masked(wd, operator):
    with wd.session(labels={"password": "hunter2", "team": "search"}) as s:
        assert operator.snapshot(s)["labels"] == {"password": "[masked]", "team": "search"}


async def test_aborted_waits_for_a_gathered_task_whose_clean_up_hangs(make_watchdog, operator):
    async def hangs_twice():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.Event().wait()

    with pytest.raises(SessionAborted):
        async with make_watchdog(abort_grace=1).session() as s:
            task = asyncio.create_task(hangs_twice())
            asyncio.get_running_loop().call_later(0.01, operator.abort, s)
            await asyncio.gather(asyncio.Event().wait(), task)
    await until(lambda: operator.reports("aborted"))
    assert task.cancelled()


@pytest.mark.parametrize("timeout", [None, 600])
def test_a_write_that_fails_in_a_worker_skips_no_exit(wd, operator, timeout):
    slots, sessions = threading.Semaphore(1), []
    left, right = socket.socketpair()
    left.settimeout(timeout)

    def upload():
        with contextlib.ExitStack() as stack:
            sessions.append(stack.enter_context(wd.session()))
            with slots:
                left.sendall(bytes(10**7))

    with ThreadPoolExecutor() as pool, left, right:
        job = pool.submit(upload)
        select.select([right], [], [])
        operator.abort(sessions[0])
        assert isinstance(job.exception(), SessionAborted)
    assert slots.acquire(blocking=False)
