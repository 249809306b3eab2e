"""A pool's thread is freed from each kind of wait, and what it waited on still works."""

import asyncio
import ctypes
import fcntl
import multiprocessing
import os
import queue
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from time import sleep as imported_before_the_watchdog

import pytest

from agents_sdk import SessionAborted
from support.aborting import abort_job
from support.waiting import until, wait_for

# Each yields the call that blocks, and then checks that its subject serves the next user.


def a_queue(_):
    yield (jobs := queue.Queue()).get
    jobs.put("next")
    assert jobs.get_nowait() == "next"


def an_event(_):
    yield (event := threading.Event()).wait
    assert not event.is_set()


def a_wait_with_a_timeout(_):
    yield lambda: threading.Event().wait(600)


def a_future(_):
    yield (future := Future()).result
    future.set_result("for others")


def a_semaphore(_):
    yield (slots := threading.Semaphore(0)).acquire
    assert not slots.acquire(blocking=False)


def a_sleep(_):
    yield lambda: time.sleep(3600)


def a_sleep_imported_early(_):
    yield lambda: imported_before_the_watchdog(3600)


def a_sleep_for_a_subclass_of_float(_):
    yield lambda: time.sleep(type("Seconds", (float,), {})(3600))


def a_sleep_in_c(_):
    yield lambda: ctypes.CDLL(None).sleep(3600)


def a_pause(_):
    yield signal.pause


def a_pipe_read(_):
    reader, writer = os.pipe()
    yield lambda: os.read(reader, 1)
    os.write(writer, b"x")
    assert os.read(reader, 1) == b"x"


def a_pipe_write(_):
    reader, writer = os.pipe()
    os.write(writer, bytes(65536))
    yield lambda: os.write(writer, b"x")
    assert os.read(reader, 10**6) == bytes(65536)


def _waiting_for_a_pipe(wait):
    def blocked(_):
        reader, writer = os.pipe()
        with wait() as selector:
            selector.register(reader, selectors.EVENT_READ)
            yield selector.select
            assert not selector.select(0)
            os.write(writer, b"x")
            assert selector.select(0)

    return blocked


a_select = _waiting_for_a_pipe(selectors.SelectSelector)
a_poll = _waiting_for_a_pipe(selectors.PollSelector)
an_epoll = _waiting_for_a_pipe(selectors.EpollSelector)


def a_terminal(_):
    ours, theirs = os.openpty()
    yield lambda: os.read(theirs, 10)
    os.write(ours, b"next\n")
    assert os.read(theirs, 10) == b"next\n"


def a_flock(folder):
    with open(folder / "lock", "w") as held, open(folder / "lock") as file:
        fcntl.flock(held, fcntl.LOCK_EX)
        yield lambda: fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def a_record_lock(folder):
    holds = "import fcntl; fcntl.lockf(f := open('lock', 'w'), fcntl.LOCK_EX); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", holds], cwd=folder, **pipes) as holder:
        holder.stdout.readline()
        with open(folder / "lock", "w") as file:
            yield lambda: fcntl.lockf(file, fcntl.LOCK_EX)
        assert holder.poll() is None
        holder.communicate(b"\n")


def a_fifo(folder):
    os.mkfifo(folder / "fifo")
    yield lambda: os.open(folder / "fifo", os.O_RDONLY)


def a_datagram(_):
    with socket.socket(type=socket.SOCK_DGRAM) as shared:
        shared.bind(("127.0.0.1", 0))
        yield lambda: shared.recv(1)
        shared.sendto(b"x", shared.getsockname())
        assert shared.recv(1) == b"x"


def a_multiprocessing_queue(_):
    yield (jobs := multiprocessing.Queue()).get
    jobs.put("next")
    assert jobs.get() == "next"


def a_multiprocessing_pipe(_):
    ours, theirs = multiprocessing.Pipe()
    yield ours.recv
    theirs.send("next")
    assert ours.recv() == "next"


WAITS = {name: each for name, each in list(globals().items()) if name.startswith(("a_", "an_"))}


@pytest.mark.parametrize("wait", WAITS)
def test_the_thread_is_freed_and_nothing_else_is_harmed(wd, operator, tmp_path, wait):
    with contextmanager(WAITS[wait])(tmp_path) as blocked:
        abort_job(wd, operator, blocked)


def test_an_abort_costs_no_other_waiter_its_wake_up(wd, operator):
    slots, got = threading.Semaphore(0), []
    other = threading.Thread(target=lambda: got.append(slots.acquire()))

    def join_the_line():
        wait_for(lambda: slots._cond._waiters)
        other.start()
        wait_for(lambda: len(slots._cond._waiters) == 2)

    abort_job(wd, operator, slots.acquire, join_the_line)
    slots.release()
    other.join()
    assert got == [True]


async def test_two_hundred_aborts_cost_the_pool_no_thread(wd, operator):
    entered, calls = [], [queue.Queue().get, threading.Event().wait, lambda: time.sleep(3600)]

    def hang(n):
        entered.append(n)
        calls[n % len(calls)]()

    async def one(s, n):
        with pytest.raises(SessionAborted):
            async with s:
                await asyncio.get_running_loop().run_in_executor(pool, hang, n)

    with ThreadPoolExecutor(20) as pool:
        for first in range(0, 200, 20):
            sessions = {n: wd.session() for n in range(first, first + 20)}
            ending = asyncio.gather(*(one(s, n) for n, s in sessions.items()))
            await until(lambda first=first: len(entered) == first + 20)
            for s in sessions.values():
                operator.abort(s)
            await ending
        await until(lambda: len(operator.reports("aborted")) == 200)
        assert all(thread.is_alive() for thread in pool._threads)


def test_the_main_thread_is_freed_from_a_bare_lock(wd, operator):
    def enter_twice():
        with lock, lock:
            pass

    lock = threading.Lock()
    abort_job(wd, operator, enter_twice, where="main")
    assert not lock.locked()


def test_an_abort_never_leaks_a_lock_that_is_being_entered(wd, operator):
    def enter_for_ever():
        while True:
            with lock:
                pass

    for _ in range(8):
        lock = threading.Lock()
        abort_job(wd, operator, enter_for_ever, once_blocked=lambda: None)
        assert not lock.locked()


@pytest.mark.parametrize("where", ["worker", "main"])
def test_a_loop_that_keeps_waking_and_waits_for_a_bare_future_is_left(wd, operator, where):
    """No task stands for that wait, and the thread never rests for long, as under a slow stream."""
    loop = asyncio.new_event_loop()
    ticks = [loop.call_later(number / 50, int) for number in range(1_500)]
    with closing(loop):
        wait = partial(loop.run_until_complete, loop.create_future())
        abort_job(wd, operator, wait, lambda: wait_for(loop.is_running), where)
        assert loop.time() < ticks[-1].when()
