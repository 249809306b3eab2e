"""Ways to start work and ways to wait for it. The work appends to a file until it is stopped."""

import asyncio
import concurrent.futures as futures
import multiprocessing
import multiprocessing.connection
import os
import socket
import subprocess
import threading
import time
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import anyio.to_thread

FORK = multiprocessing.get_context("fork")


class Pulse:
    def __init__(self, folder, name):
        self.file, self.end = Path(folder, name), Path(folder, f"{name}.end")
        self.file.touch()

    @property
    def beats(self):
        return self.file.stat().st_size

    def beat(self):
        with self.file.open("a") as file:
            file.write(".")
        return not self.end.exists()

    def run(self):
        while self.beat():
            time.sleep(0.02)

    async def arun(self):
        while self.beat():
            await asyncio.sleep(0.02)

    @property
    def command(self):
        """The loop is a grandchild, which a signal to the shell alone would miss."""
        goes_on = f"[ ! -e {self.end} ] && printf . >> {self.file}"
        loop = f"while {goes_on}; do sleep 0.02; done"
        return f"sh -c '{loop}' | cat"


def library(name, source):
    names = {"__name__": name, "asyncio": asyncio, "socket": socket, "time": time}
    exec(compile(source, f"/site-packages/{name}.py", "exec"), names)
    return SimpleNamespace(**names)


def started(thing):
    thing.start()
    return thing


def in_a_block(s, work):
    with s:
        work()


def in_a_task(s, work):
    async def block():
        async with s:
            work()

    asyncio.run(block())


async def _task(pulse, pools):
    return [asyncio.create_task(pulse.arun())]


async def _thread(pulse, pools):
    return [started(threading.Thread(target=pulse.run, daemon=True))]


async def _job(pulse, pools):
    return [pools.threads.submit(pulse.run)]


async def _process_job(pulse, pools):
    return [pools.processes.submit(pulse.run)]


async def _popen(pulse, pools):
    return [subprocess.Popen(pulse.command, shell=True, stdout=PIPE)]


async def _asyncio_child(pulse, pools):
    return [await asyncio.create_subprocess_shell(pulse.command, stdout=PIPE)]


async def _process(pulse, pools):
    return [started(FORK.Process(target=pulse.run))]


# Each returns its handle in a list, since an awaitable result would be awaited by mistake.
STARTS = {
    "task": _task,
    "thread": _thread,
    "job": _job,
    "process job": _process_job,
    "popen": _popen,
    "asyncio child": _asyncio_child,
    "process": _process,
}
EVENT_KINDS = {"task": "task", "thread": "thread", "job": "job", "process job": "job"}


def _poll_thread(thread):
    while thread.is_alive():
        time.sleep(0.01)


def _poll_popen(child):
    while child.poll() is None:
        time.sleep(0.2)


def _read_lines(child):
    for _ in child.stdout:
        pass


async def _awaited(task):
    await task


async def _as_completed(task):
    for each in asyncio.as_completed([task]):
        await each


async def _event_from_callback(task):
    ended = asyncio.Event()
    task.add_done_callback(lambda _: ended.set())
    await ended.wait()


async def _poll_task(task):
    while not task.done():
        await asyncio.sleep(0.01)


async def _stream_lines(child):
    async for _ in child.stdout:
        pass


_FOR_A_JOB = {
    "result": lambda job: job.result(),
    "wait": lambda job: futures.wait([job]),
    "as_completed": lambda job: list(futures.as_completed([job])),
}
BLOCKING_WAITS = {
    "thread": {"join": lambda thread: thread.join(), "poll": _poll_thread},
    "job": _FOR_A_JOB,
    "process job": _FOR_A_JOB,
    "popen": {
        "wait": lambda child: child.wait(),
        "wait with a timeout": lambda child: child.wait(600),
        "communicate": lambda child: child.communicate(),
        "read": _read_lines,
        "waitpid": lambda child: os.waitpid(child.pid, 0),
        "poll": _poll_popen,
    },
    "process": {
        "join": lambda child: child.join(),
        "sentinel": lambda child: multiprocessing.connection.wait([child.sentinel]),
    },
}
AWAITS = {
    "task": {
        "await": _awaited,
        "wait": lambda task: asyncio.wait([task]),
        "gather": lambda task: asyncio.gather(task, return_exceptions=True),
        "as_completed": _as_completed,
        "callback": _event_from_callback,
        "poll": _poll_task,
    },
    "job": {"wrap_future": asyncio.wrap_future},
    "process job": {"wrap_future": asyncio.wrap_future},
    "asyncio child": {
        "wait": lambda child: child.wait(),
        "communicate": lambda child: child.communicate(),
        "read": _stream_lines,
    },
}
HAND_OVERS = {
    "to_thread": asyncio.to_thread,
    "run_in_executor": lambda *call: asyncio.get_running_loop().run_in_executor(None, *call),
    "anyio": anyio.to_thread.run_sync,
}

WAITS = [(kind, way) for table in (BLOCKING_WAITS, AWAITS) for kind in table for way in table[kind]]


async def wait_for_it(kind, way, handle, hand_over="to_thread"):
    if way in AWAITS.get(kind, ()):
        await AWAITS[kind][way](handle)
    else:
        await HAND_OVERS[hand_over](BLOCKING_WAITS[kind][way], handle)
