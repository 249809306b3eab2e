"""Queues the jobs that its arguments name, and works until none is left."""

import asyncio
import os
import sys

import work
from arq import Worker, create_pool, func
from arq.connections import RedisSettings

from agents_sdk import Watchdog

wd = Watchdog(service="jobs", abort_grace=20)
wd.watch_jobs("arq", idle=work.IDLE, jobs={"patient": 60, "unwanted": 60})


def in_thread(name, function, **options):
    async def job(context):
        await asyncio.to_thread(function)

    return func(job, name=name, **options)


async def main():
    pool = await create_pool(RedisSettings.from_dsn(os.environ["QUEUE_URL"]))
    jobs = [await pool.enqueue_job(e, _job_id=e, _queue_name="work") for e in sys.argv[1:]]
    functions = [
        in_thread("resumes", work.job),
        in_thread("fails", work.block, max_tries=1),
        in_thread("unwanted", work.block),
        in_thread("healthy", work.healthy_job),
        in_thread("patient", work.after_the_response),
    ]
    await Worker(functions, queue_name="work", redis_pool=pool, burst=True, poll_delay=0.1).main()
    for job in jobs:
        result = await job.result_info()
        work.say("ended", id=job.job_id, tries=result.job_try, error=type(result.result).__name__)


asyncio.run(main())
