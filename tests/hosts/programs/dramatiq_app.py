"""Run as a program, it makes its `Watchdog` before Dramatiq forks the workers."""

import asyncio
import os
import sys
import time

import dramatiq
import work
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO

from agents_sdk import Watchdog, current_session

if __name__ == "__main__":
    import multiprocessing

    import dramatiq_app  # noqa: F401
    from dramatiq.cli import main

    multiprocessing.set_start_method("fork")
    sys.exit(main())

broker = RedisBroker(url=os.environ["QUEUE_URL"])
broker.add_middleware(AsyncIO())
dramatiq.set_broker(broker)
wd = Watchdog(service="jobs", abort_grace=20)
wd.watch_jobs("dramatiq", idle=work.IDLE, jobs={"patient": 60, "blocks_loop": 2 * work.IDLE})


async def neighbour():
    for _ in range(10):
        await asyncio.sleep(0.5)
        current_session().touch()
    work.say("done")


async def blocks_loop():
    time.sleep(600)


for name, function, retries in [
    ("resumes", work.job, 1),
    ("fails", work.block, 0),
    ("healthy", work.healthy_job, 0),
    ("patient", work.after_the_response, 0),
    ("neighbour", neighbour, 0),
    ("blocks_loop", blocks_loop, 0),
]:
    dramatiq.actor(function, actor_name=name, queue_name="work", max_retries=retries, min_backoff=1)
