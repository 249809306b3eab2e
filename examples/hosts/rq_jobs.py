"""Queues a job that hangs and one that does not, and runs a worker."""

import os
import time

from redis import Redis
from rq import Queue, Worker

from agents_sdk import Watchdog

queue = Queue(connection=Redis.from_url(os.environ.get("QUEUE_URL", "redis://127.0.0.1:6379/1")))
wd = Watchdog(service="jobs")
wd.watch_jobs("rq", idle=2)


def sleep(seconds):
    time.sleep(seconds)
    print(f"awake after {seconds} s", flush=True)


if __name__ == "__main__":
    queue.enqueue("__main__.sleep", 3600)
    queue.enqueue("__main__.sleep", 1)
    Worker([queue]).work()
