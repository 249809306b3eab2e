"""An abort ends what the block waits for, and that makes the wait return. The block must have the
abort by then, or its next line would act on a result that is false."""

import asyncio
import concurrent.futures as futures
import queue
import socket
import subprocess
import threading
import time

import pytest

from abort.ways import FORK, library, started
from agents_sdk import SessionAborted

CLIENT = library(
    "client",
    """
def poll(child):
    while child.poll() is None:
        sum(range(1000))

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


WAITS = a_queue, a_library_s_queue, a_socket, a_command, a_polled_child, a_process, a_thread, a_job


def in_a_block(s, work):
    with s:
        work()


def in_a_task(s, work):
    async def block():
        async with s:
            work()

    asyncio.run(block())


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


PLACES = in_a_block, in_a_task, in_a_child_task, in_an_inner_loop, in_a_job, in_a_task_s_step


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")
@pytest.mark.parametrize("is_main", [True, False], ids=["signal", "injection"])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("wait", WAITS)
def test_the_line_after_a_wait_never_runs(stack, wait, place, is_main):
    s, rows = stack.watchdog().session(idle=0.2), []

    def work():
        wait(s)
        rows.append("written")

    with pytest.raises(SessionAborted), futures.ThreadPoolExecutor() as pool:
        place(s, work) if is_main else pool.submit(place, s, work).result()
    assert rows == []
