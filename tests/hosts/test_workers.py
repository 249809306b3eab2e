"""`watch_jobs` under real workers."""

import celery
import dramatiq
import pytest
import rq
from dramatiq.brokers.redis import RedisBroker

from agents_sdk import SessionAborted, current_session
from support.waiting import PATIENCE, wait_for

JOBS = "resumes", "fails", "healthy", "patient"


@pytest.fixture
def assert_right_outcomes(stack, stuck_line):
    def check(worker, prefix="", others=()):
        for id in ("resumes", "healthy", "patient"):
            worker.wait("done", id=id)
        assert len(worker.said("charged")) == 1
        for id in ("resumes", "fails"):
            event = stack.alerts.wait("session_aborted", sessionId=id)
            assert (event["reason"], event["stuckAt"]) == ("no_progress", stuck_line)
            assert event["labels"] == {"job": prefix + id, "queue": "work"}
            assert stack.alerts.types(sessionId=id) == ["deadlock_detected", "session_aborted"]
            assert stack.snapshot(sessionId=id)["sessionId"] == id
        assert len(worker.said("freed")) == 2 + ("unwanted" in others)
        wait_for(lambda: not stack.live_sessions(), stack.live_sessions)
        stack.watched_for(0.2)
        assert {each["sessionId"] for each in stack.alerts.events} == {"resumes", "fails", *others}

    return check


@pytest.mark.parametrize(
    "options",
    [
        "--pool prefork",
        "--pool threads",
        "--pool gevent",
        "--pool prefork --max-tasks-per-child 1 late",
    ],
)
def test_celery(start, queue, assert_right_outcomes, options):
    quiet = "--without-gossip --without-mingle --without-heartbeat"
    command = f"-m celery -A celery_app worker -c 2 {quiet} {options.removesuffix(' late')}"
    worker = start(*command.split(), QUEUE_URL=queue.url, LATE="yes" * options.endswith("late"))
    with celery.Celery(broker=queue.url, backend=queue.url, set_as_current=False) as app:
        for id in JOBS:
            app.send_task(id, task_id=id, queue="work")
        assert_right_outcomes(worker)
        failure = wait_for(lambda: app.backend.get_task_meta("fails")["result"])
    assert (type(failure), failure.reason) == (SessionAborted, "no_progress")
    if "max-tasks" not in options:
        assert len({each["pid"] for each in worker.said("freed") + worker.said("done")}) <= 2


def test_an_eager_celery_task_is_a_child_and_a_direct_call_is_no_job(idle_stack):
    wd = idle_stack.watchdog()
    wd.watch_jobs("celery", exclude=["unwatched"])
    with celery.Celery(set_as_current=False) as app:

        @app.task(name="whose", shared=False)
        def whose(depth=0):
            run = current_session()._run
            return whose.run(depth - 1) if depth else [each.options.id for each in run.lineage()]

        @app.task(name="unwatched", shared=False)
        def unwatched():
            return current_session().id

        with wd.session("caller"):
            assert whose.apply(task_id="eager").get() == ["eager", "caller"]
            assert whose.apply([150], task_id="deep").get() == ["deep", "caller"]
            assert whose() == ["caller"]
            assert unwatched.apply().get() == "caller"
        long_ids = [whose.apply(task_id="é" * 300 + end).get()[0] for end in "ab"]
        assert len(set(long_ids)) == 2
        wd.close()
        assert whose.apply(task_id="closed").get() == [""]


def test_each_item_of_a_celery_batch_has_a_session_with_its_tasks_limits(idle_stack):
    idle_stack.watchdog().watch_jobs("celery", idle=60, jobs={"item": 600})
    with celery.Celery(set_as_current=False) as app:

        @app.task(name="item", shared=False)
        def item(*_):
            lineage = current_session()._run.lineage()
            return [(each.options.labels["job"], each.options.idle) for each in lineage]

        item.apply()  # As a worker does at its start, this builds the task's tracer.
        for name, batch in {"map": item.map([1, 2]), "starmap": item.starmap([[1], [2]])}.items():
            found = app.tasks[batch.task].apply(kwargs=batch.kwargs).get()
            assert found == [[("item", 600), (f"celery.{name}", 60)]] * 2


def test_each_repeat_of_an_rq_job_has_its_own_stages_and_budget(start, queue):
    with queue.client() as client:
        rq.Queue("work", connection=client).enqueue(
            "rq_app.recurs", job_id="recurs", repeat=rq.Repeat(times=2)
        )
        worker = start("-m", "rq.cli", "worker", "--url", queue.url, "--burst", "work")
        wait_for(lambda: "done, quitting" in worker.log, lambda: worker.log, 2 * PATIENCE)
    assert len(worker.said("charged")) == 3
    assert [each["tokens"] for each in worker.said("done", id="recurs")] == [5] * 3


def test_only_the_named_hosts_are_wrapped_and_only_until_close(idle_stack):
    def functions():
        return rq.job.Job.perform, dramatiq.Actor.__call__

    wd, before = idle_stack.watchdog(), functions()
    wd.watch_jobs("rq")
    assert [now is then for now, then in zip(functions(), before, strict=True)] == [False, True]
    wd.close()
    assert functions() == before


@pytest.mark.parametrize(
    "options",
    ["-c rq_app", "-c rq_app -w rq.worker.SimpleWorker", ""],
    ids=["forking", "simple", "watched only by the job's module"],
)
def test_rq(start, queue, assert_right_outcomes, options):
    with queue.client() as client:
        jobs = rq.Queue("work", connection=client)
        for id in JOBS:
            jobs.enqueue(f"rq_app.{id}", job_id=id, retry=rq.Retry(1) if id == "resumes" else None)
        worker = start("-m", "rq.cli", "worker", "--url", queue.url, *options.split(), "work")
        assert_right_outcomes(worker, "rq_app.")
        assert jobs.failed_job_registry.get_job_ids() == ["fails"]
        assert "SessionAborted" in jobs.fetch_job("fails").latest_result().exc_string


def test_dramatiq(stack, start, queue, assert_right_outcomes):
    broker = RedisBroker(url=queue.url)

    def send(id):
        broker.enqueue(dramatiq.Message("work", id, (), {}, {}, message_id=id))

    for id in (*JOBS, "neighbour"):
        send(id)
    worker = start("-m", "dramatiq_app", "dramatiq_app", "-p", 1, "-t", 6, QUEUE_URL=queue.url)
    wait_for(lambda: "neighbour" in stack.live_sessions(), lambda: worker.log, 2 * PATIENCE)
    send("blocks_loop")
    assert stack.alerts.wait("session_aborted", sessionId="blocks_loop")["reason"] == "loop_blocked"
    worker.wait("done", id="neighbour")
    assert_right_outcomes(worker, others=["blocks_loop"])
    wait_for(lambda: broker.client.zcard("dramatiq:work.XQ") == 2, "two dead letters")
    broker.client.close()


def test_arq(stack, start, queue, assert_right_outcomes):
    worker = start("-m", "arq_app", *JOBS, "unwanted", needs_arq=True, QUEUE_URL=queue.url)
    wait_for(lambda: "unwanted" in stack.live_sessions(), lambda: worker.log, 2 * PATIENCE)
    assert stack.cli("abort", "unwanted").returncode == 0
    worker.wait("ended", id="resumes", tries=2, error="NoneType")
    worker.wait("ended", id="fails", tries=1, error="SessionAborted")
    worker.wait("ended", id="unwanted", tries=1, error="SessionAborted")
    assert_right_outcomes(worker, others=["unwanted"])
