"""Tasks that wait for what will never come, or will not stop."""

import json

import pytest

from support.outcomes import assert_freed, functions_in
from support.waiting import wait_for


def test_dead_tool_server(stack, stage):
    agent = stage("""
        async def replies(child, pending):
            async for line in child.stdout:
                pending.set_result(line)

        async def events(pending):
            yield await pending  # hangs

        async def call_tool(s):
            child = await asyncio.create_subprocess_exec("true", stdout=subprocess.PIPE)
            pending = asyncio.get_running_loop().create_future()
            reader = asyncio.create_task(replies(child, pending))
            async for event in events(pending):
                print(event, reader)

        asyncio.run(awatched("s", call_tool))
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "events")
    assert functions_in(stack.snapshot()["tasks"][0]) == ["awatched", "call_tool", "events"]


@pytest.mark.parametrize("keep", ["task = ", ""], ids=["referenced", "forgotten"])
@pytest.mark.parametrize("runner", ["asyncio", "uvloop"])
def test_dead_producer(stack, stage, keep, runner):
    agent = stage(f"""
        import uvloop

        async def produce(items):
            await items.put(1)
            raise KeyError("no such model")  # dies

        async def consume(s):
            items = asyncio.Queue()
            {keep}asyncio.create_task(produce(items), name="producer")
            while await items.get():  # hangs
                s.touch()

        {runner}.run(awatched("s", consume))
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "consume")
    (dead,) = stack.snapshot()["deadTasks"]
    assert (dead["name"], dead["exception"]) == ("producer", "KeyError")
    assert dead["message"] == "no such model"
    assert "# dies" in dead["frames"][-1]["code"]
    agent.finish()
    assert "Task exception was never retrieved" in agent.log


def test_forgotten_task(stack, stage):
    agent = stage("""
        async def upload():
            await forever()  # never ends

        async def work(s):
            warned = asyncio.Event()
            async def hear(warning):
                say("warned", reason=warning.reason, at=warning.stuck_at)
                warned.set()
            s.on_warning(hear)
            task = asyncio.create_task(upload())
            while not warned.is_set():
                await asyncio.create_task(asyncio.sleep(0.01))
                s.touch()

        asyncio.run(awatched("s", work, idle=5, max_task_age=1))
    """)
    agent.finish()
    place = agent.place("# never ends", "upload")
    warning = stack.alerts.wait("stall_warning")
    assert (warning["reason"], warning["stuckAt"]) == ("task_overdue", place)
    assert agent.said("warned", reason="task_overdue", at=place)
    assert agent.said("finished")
    assert stack.alerts.types() == ["stall_warning"]


def test_a_forgotten_thread_job_is_named_by_its_own_line(stack, stage):
    agent = stage("""
        def tool():
            input()  # hangs

        async def work(s):
            await asyncio.create_task(asyncio.to_thread(tool))

        asyncio.run(awatched("s", work, idle=600, max_task_age=0.5))
    """)
    warning = stack.alerts.wait("stall_warning", reason="task_overdue")
    assert warning["stuckAt"] == agent.place("# hangs", "tool")


def test_pool_exhausted(stack, stage):
    agent = stage("""
        async def main():
            pool = asyncio.Semaphore(2)

            async def query(s):
                await pool.acquire()  # hangs

            await asyncio.gather(*(awatched(f"s{n}", query) for n in range(22)))

        asyncio.run(main())
    """)
    agent.finish()
    assert (len(agent.said("finished")), len(agent.said("aborted"))) == (2, 20)
    wait_for(lambda: len(stack.alerts.of("session_aborted")) == 20)
    place = agent.place("# hangs", "query")
    assert [each["stuckAt"] for each in stack.alerts.of("deadlock_detected")] == [place] * 20
    assert len(json.loads(stack.cli("incidents", "--json").stdout)) == 20
    assert stack.cli("incidents", env={"COLUMNS": "200"}).stdout.count(place) == 1


def test_swallowed_cancel_is_cancelled_again(stack, stage):
    agent = stage(
        """
        async def work(s):
            try:
                await forever()
            except asyncio.CancelledError:
                say("swallowed")
            await forever()

        asyncio.run(awatched("s", work))
        """,
        GRACE=4,
    )
    assert_freed(stack, agent, "no_progress")
    assert len(agent.said("swallowed")) == 1


def test_a_cancel_that_is_always_swallowed_is_an_honest_failure(stack, stage):
    agent = stage(
        """
        async def work(s):
            told = asyncio.get_running_loop().create_future()
            told.get_loop().add_reader(0, lambda: told.done() or told.set_result(None))
            while not told.done():
                try:
                    await asyncio.shield(told)
                except asyncio.CancelledError:
                    say("swallowed")

        asyncio.run(awatched("s", work))
        """,
        GRACE=0.5,
    )
    failure = stack.alerts.wait("abort_failed")
    assert (failure["blockExited"], failure["leakedThreads"]) == (False, [])
    wait_for(lambda: len(agent.said("swallowed")) >= 5)
    assert stack.alerts.types() == ["deadlock_detected", "abort_failed"]
    agent.tell()
    stack.alerts.wait("session_aborted")
    agent.wait("aborted")


@pytest.mark.parametrize(
    ("define", "hang", "start"),
    [
        ("async def", "await forever()", "asyncio.run(awatched('s', work))"),
        ("def", "time.sleep(600)", "watched('s', work)"),
    ],
    ids=["task", "main-thread"],
)
def test_clean_up_hangs(stack, stage, define, hang, start):
    agent = stage(
        f"""
        {define} work(s):
            try:
                {hang}
            finally:
                with s.step("clean up"):
                    s.touch()
                    say("cleaning")
                    {hang}

        {start}
        """,
        GRACE=4,
    )
    assert_freed(stack, agent, "no_progress")
    assert agent.said("cleaning")


def test_a_sync_session_around_asyncio_run_is_freed_by_a_cancel(stack, stage):
    agent = stage("""
        async def main():
            try:
                await forever()  # hangs
            except asyncio.CancelledError:
                await asyncio.sleep(0.05)
                say("cleaned up")
                raise

        worker = in_thread("worker", lambda s: asyncio.run(main()))
        watched("s", lambda s: asyncio.run(main()))
        worker.join()
    """)
    for session in ("s", "worker"):
        assert_freed(stack, agent, "no_progress", "# hangs", "main", session)
    assert len(agent.said("cleaned up")) == 2


def test_an_observed_hang_that_its_caller_cancels_has_not_recovered(stack, stage):
    agent = stage("""
        async def work(s):
            try:
                with s.step("model"):
                    await forever()
            finally:
                await asyncio.sleep(0.3)

        async def main():
            task = asyncio.create_task(awatched("s", work, observe=True))
            await asyncio.to_thread(input)
            task.cancel()
            await asyncio.wait([task])

        asyncio.run(main())
    """)
    stack.alerts.wait("snapshot_exported")
    agent.tell()
    stack.alerts.wait("session_ended")
    assert stack.alerts.types() == ["deadlock_detected", "session_ended"]
