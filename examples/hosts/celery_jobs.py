"""Queues a job that hangs and one that does not, and runs a worker."""

import os
import time

from celery import Celery

from agents_sdk import Watchdog

app = Celery(broker=os.environ.get("QUEUE_URL", "redis://127.0.0.1:6379/1"))
wd = Watchdog(service="jobs")
wd.watch_jobs("celery", idle=2)


@app.task(name="sleep")
def sleep(seconds):
    time.sleep(seconds)
    print(f"awake after {seconds} s")


if __name__ == "__main__":
    sleep.delay(3600)
    sleep.delay(1)
    app.worker_main(["worker", "--concurrency=1", "--without-mingle"])
