"""A worker's settings. It is also a module of jobs, for a worker that is given no settings."""

import work

from agents_sdk import Budget, Watchdog, current_session

wd = Watchdog(service="jobs", abort_grace=20)
wd.watch_jobs(
    "rq", idle=work.IDLE, jobs={"*.patient": 60, "*.recurs": {"budget": Budget(tokens=9)}}
)

resumes, fails = work.job, work.block
healthy, patient = work.healthy_job, work.after_the_response


def recurs():
    session = current_session()
    session.once("charge", lambda: work.say("charged"))
    session.spend(tokens=5)
    work.say("done", tokens=session.budget.tokens)
