"""Queues a job that hangs and one that does not, and runs a worker."""

import os
import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from agents_sdk import Watchdog

dramatiq.set_broker(RedisBroker(url=os.environ.get("QUEUE_URL", "redis://127.0.0.1:6379/1")))
wd = Watchdog(service="jobs")
wd.watch_jobs("dramatiq", idle=2)


@dramatiq.actor(max_retries=0)
def sleep(seconds):
    time.sleep(seconds)
    print(f"awake after {seconds} s")


if __name__ == "__main__":
    sleep.send(3600)
    sleep.send(1)
    dramatiq.Worker(sleep.broker, worker_threads=1).start()
    time.sleep(3600)
