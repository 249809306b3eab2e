"""A worker's settings. It is also a module of jobs, for a worker that is given no settings."""

import work

from agents_sdk import Watchdog

wd = Watchdog(service="jobs", abort_grace=20)
wd.watch_jobs("rq", idle=work.IDLE, jobs={"*.patient": 60})

resumes, fails = work.job, work.block
healthy, patient = work.healthy_job, work.after_the_response
