"""An abort ends what the block waits for, and that makes the wait return. The block must have the
abort by then, or its next line would act on a result that is false."""

import asyncio
import concurrent.futures as futures
import queue
import signal
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from abort.ways import FORK, in_a_block, in_a_task, library, started
from agents_sdk import SessionAborted, StepStalled
from agents_sdk.guard import Guard, Retry
from agents_sdk.testing import watchdog as watchdog
from deployments.certificates import Certificates

CLIENT = library(
    "client",
    """
def poll(child):
    while child.returncode is None:  # The release sets it, as it sees the child out.
        pass

def take(inbox):
    inbox.get()
""",
)


def a_queue(s):
    inbox = queue.Queue()
    s.on_abort(lambda: inbox.put(None))
    inbox.get()


def a_library_s_queue(s):
    inbox = queue.SimpleQueue()
    s.on_abort(lambda: inbox.put(None))
    CLIENT.take(inbox)


def a_socket(s):
    one, other = socket.socketpair()
    with one, other:
        s.own(one).recv(1)


def a_command(s):
    subprocess.run(["sleep", "600"])


def a_polled_child(s):
    child = s.own(subprocess.Popen(["sleep", "600"]))
    try:
        CLIENT.poll(child)
    except BaseException:
        child.kill()
        child.wait()
        raise


def a_process(s):
    started(FORK.Process(target=time.sleep, args=(600,))).join()


def a_thread(s):
    started(threading.Thread(target=time.sleep, args=(600,), daemon=True)).join()


def a_job(s):
    pool = futures.ThreadPoolExecutor()
    job = pool.submit(time.sleep, 600)
    pool.shutdown(wait=False)
    futures.wait([job])


def a_pool(s):
    with futures.ThreadPoolExecutor() as pool:
        pool.submit(time.sleep, 600)


def a_job_in_a_step(s):
    def job():
        with s.step("search"):
            time.sleep(600)

    with futures.ThreadPoolExecutor() as pool:
        pool.submit(job)


def a_job_that_makes_progress(s):
    def job():
        while True:
            time.sleep(0.002)
            s.touch()

    with futures.ThreadPoolExecutor() as pool, suppress(Exception):
        pool.submit(job).result()


WAITS = [each for name, each in list(globals().items()) if name.startswith("a_")]


def in_a_child_task(s, work):
    async def child():
        work()

    async def block():
        async with s:
            await asyncio.create_task(child())

    asyncio.run(block())


def in_an_inner_loop(s, work):
    async def main():
        work()

    with s:
        asyncio.run(main())


def in_a_job(s, work):
    async def block():
        async with s:
            await asyncio.to_thread(work)

    asyncio.run(block())


def in_a_task_s_step(s, work):
    async def block():
        async with s, s.step("tool"):
            work()

    asyncio.run(block())


def in_a_job_s_job(s, work):
    def outer():
        with futures.ThreadPoolExecutor() as pool:
            pool.submit(work).result()

    in_a_job(s, outer)


PLACES = [each for name, each in list(globals().items()) if name.startswith("in_a")]


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")
@pytest.mark.parametrize("is_main", [True, False], ids=["signal", "injection"])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("wait", WAITS)
def test_the_line_after_a_wait_never_runs(watchdog, wait, place, is_main):
    s, rows = watchdog.session(timeout=0.2), []

    def work():
        wait(s)
        rows.append("written")

    with pytest.raises(SessionAborted), futures.ThreadPoolExecutor() as pool:
        place(s, work) if is_main else pool.submit(place, s, work).result()
    assert rows == []


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")
def test_nor_if_the_child_is_collected_ahead_of_its_waiter(watchdog):
    """The wait then fails, and Python looks for a pending abort only after a call that returns."""
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        test_the_line_after_a_wait_never_runs(watchdog, a_process, in_a_job, is_main=True)
    finally:
        signal.signal(signal.SIGCHLD, before)


@pytest.mark.parametrize("wait", [a_socket, a_command, a_thread, a_job])
def test_nor_in_a_child_session(watchdog, wait):
    async def child(work):
        async with watchdog.session():
            work()

    async def block(s, work):
        async with s:
            await asyncio.create_task(child(work))

    test_the_line_after_a_wait_never_runs(watchdog, wait, lambda *e: asyncio.run(block(*e)), True)


@pytest.mark.parametrize("place", [in_a_block, in_a_child_task])
def test_nor_after_a_tls_read_that_fails_without_a_call(watchdog, tmp_path, place):
    files = Certificates(tmp_path)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(files.certificate, files.key)
    asking, (one, other) = ssl.create_default_context(cafile=files.ca), socket.socketpair()
    with futures.ThreadPoolExecutor() as pool:
        server = pool.submit(serving.wrap_socket, other, server_side=True)
        with asking.wrap_socket(one, server_hostname="127.0.0.1") as client, server.result():
            test_the_line_after_a_wait_never_runs(watchdog, lambda _: client.recv(1), place, False)


@pytest.mark.parametrize("place", [in_a_block, in_a_task])
@pytest.mark.parametrize("by", ["recovery", "timeout"])
@pytest.mark.parametrize("wait", [a_socket, a_command, a_thread, a_job])
def test_nor_if_only_a_step_or_a_call_is_stopped(watchdog, wait, by, place):
    s, rows = watchdog.session(recover=1), []

    def work():
        wait(s)
        rows.append("written")

    def carry_on():
        if by == "timeout":
            with pytest.raises(TimeoutError):
                Guard("tool", timeout=0.2, retry=Retry(1))(work)()
        else:
            with pytest.raises(StepStalled), s.step("tool", idle=0.2):
                work()

    place(s, carry_on)
    assert rows == []


async def await_a_child(s):
    await (await asyncio.create_subprocess_exec("sleep", "600")).wait()


async def await_a_socket(s):
    one, other = socket.socketpair()
    with one, other:
        s.own(one).setblocking(False)
        await asyncio.get_running_loop().sock_recv(one, 1)


async def await_a_job(s):
    with suppress(Exception):
        await asyncio.to_thread(time.sleep, 600)


@pytest.mark.parametrize("wait", [await_a_child, await_a_socket, await_a_job])
async def test_nor_in_a_task_that_the_block_s_cancel_does_not_reach(watchdog, wait):
    async def work():
        await wait(s)
        rows.append("written")

    s, rows = watchdog.session(idle=0.2), []
    with pytest.raises(SessionAborted):
        async with s:
            task = asyncio.create_task(work())
            try:
                await asyncio.wait([task])
            finally:
                await asyncio.wait([task])
    assert task.cancelled() and rows == []


def test_queued_jobs_are_dropped_while_the_block_still_lacks_the_abort(make_watchdog, operator):
    s, rows, may_end = make_watchdog(abort_grace=600).session(), [], threading.Event()
    spin = library("slow", "async def until(is_over):\n    while not is_over(): pass").until

    async def block(pool):
        async with s:
            jobs.append(pool.submit(rows.append, "written"))
            threading.Thread(target=operator.abort, args=(s,)).start()
            await spin(jobs[0].done)
            await asyncio.Event().wait()

    with futures.ThreadPoolExecutor(1) as pool:
        jobs = []
        pool.submit(may_end.wait)
        try:
            with pytest.raises(SessionAborted):
                asyncio.run(block(pool))
        finally:
            may_end.set()
    assert jobs[0].cancelled() and rows == []
