"""Queues a job that hangs and one that does not, and runs a worker."""

import asyncio
import os

from arq import Worker, create_pool
from arq.connections import RedisSettings

from agents_sdk import Watchdog

settings = RedisSettings.from_dsn(os.environ.get("QUEUE_URL", "redis://127.0.0.1:6379/1"))
wd = Watchdog(service="jobs")
wd.watch_jobs("arq", idle=2)


async def sleep(context, seconds):
    await asyncio.sleep(seconds)
    print(f"awake after {seconds} s")


async def main():
    pool = await create_pool(settings)
    await pool.enqueue_job("sleep", 3600)
    await pool.enqueue_job("sleep", 1)
    await Worker([sleep], redis_pool=pool, max_jobs=1, max_tries=1).async_run()


if __name__ == "__main__":
    asyncio.run(main())
