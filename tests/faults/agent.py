"""An agent whose healthy sessions run for ever, and which hangs one more when it is told to.

`hang NAME` opens a session that hangs, and whose clean-up lasts until `release NAME`.
"""

import asyncio
import itertools
import json
import os
import sys
import threading
import time

from agents_sdk import SessionAborted, Watchdog

LEASE = float(sys.argv[1])
IDLE = 2

watchdog = Watchdog(service="faults", lease=LEASE, abort_grace=600)


def say(word, **facts):
    os.write(1, (json.dumps({"word": word, **facts}) + "\n").encode())


async def watched(name, work, idle=IDLE):
    try:
        async with watchdog.session(name, idle=idle) as session:
            await work(session)
    except SessionAborted as error:
        say("aborted", session=name, reason=error.reason)


async def stream(session, chunks=None):
    for _ in itertools.islice(itertools.count(), chunks):
        await asyncio.sleep(0.1)
        session.touch()


async def call_tools(session):
    while True:
        with session.step("tool", timeout=IDLE):
            await asyncio.sleep(0.2)


async def wait_for_a_person(session):
    with session.waiting("approval", timeout=86_400):
        await asyncio.Event().wait()


async def come_and_go():
    for number in itertools.count():
        await watched(f"brief-{number}", lambda session: stream(session, 3))


def work_in_a_thread():
    pause = threading.Event()
    try:
        with watchdog.session("steady-thread", idle=IDLE) as session:
            while not pause.wait(0.1):
                session.touch()
    except SessionAborted as error:
        say("aborted", session="steady-thread", reason=error.reason)


async def hang(name, released):
    async def work(session):
        try:
            with session.step("call_model"):
                say("hanging", session=name)
                await asyncio.Event().wait()
        finally:
            say("cleaning", session=name)
            await released.wait()

    await watched(name, work, idle=0.3)


async def main():
    threading.Thread(target=work_in_a_thread, daemon=True).start()
    releases = {}
    async with asyncio.TaskGroup() as group:
        for work in (stream, call_tools, wait_for_a_person):
            group.create_task(watched(f"steady-{work.__name__}", work))
        group.create_task(come_and_go())
        while line := await asyncio.to_thread(sys.stdin.readline):
            order, name = line.split()
            released = releases.setdefault(name, asyncio.Event())
            if order == "hang":
                group.create_task(hang(name, released))
            elif order == "release":
                released.set()
            else:
                health = watchdog.health()
                say("state", asked=name, time=time.time(), watched=health.watched)
        os._exit(0)


asyncio.run(main())
