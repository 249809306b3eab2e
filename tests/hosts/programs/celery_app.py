import os

import work
from celery import Celery
from celery.signals import worker_process_init

from agents_sdk import SessionAborted, Watchdog

app = Celery("celery_app", broker=os.environ["QUEUE_URL"], backend=os.environ["QUEUE_URL"])
app.conf.task_default_queue = "work"
wd = Watchdog(service="jobs", abort_grace=20)


def watch(**_):
    wd.watch_jobs("celery", idle=work.IDLE, jobs={"pat*": 60})


if os.environ.get("LATE"):
    worker_process_init.connect(watch)
else:
    watch()

app.task(name="resumes", autoretry_for=[SessionAborted], default_retry_delay=0)(work.job)
app.task(name="fails")(work.block)
app.task(name="healthy")(work.healthy_job)
app.task(name="patient")(work.after_the_response)
