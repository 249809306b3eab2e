"""Blocking code on an event loop: the blocker is blamed, and the bystanders are credited."""

import pytest

from support.outcomes import assert_freed

CROWD = """
    import uvloop
    pair = socket.socketpair()

    async def main():
        over = asyncio.Event()

        async def healthy(s):
            while not over.is_set():
                with s.step("poll", timeout=1):
                    await asyncio.sleep(0.2)

        async def blocks():
            {blocking}  # blocks

        async def culprit(s):
            await asyncio.sleep(0.3)
            s.touch()
            await {call}

        crowd = [asyncio.create_task(awatched(f"n{{n}}", healthy, idle=1)) for n in range({size})]
        await awatched("s", culprit, idle=2)
        await asyncio.sleep(0.3)
        over.set()
        await asyncio.gather(*crowd)

    {start}
"""
IN_WORKER = "t = threading.Thread(target=asyncio.run, args=(main(),)); t.start(); t.join()"


@pytest.mark.parametrize(
    ("size", "start", "blocking", "call"),
    [
        (499, "asyncio.run(main())", "pair[0].recv(1)", "blocks()"),
        (499, "uvloop.run(main())", "pair[0].recv(1)", "blocks()"),
        (20, "asyncio.run(main())", "time.sleep(600)", "asyncio.create_task(blocks())"),
        (20, "uvloop.run(main())", "queue.Queue().get()", "asyncio.gather(blocks())"),
        (20, IN_WORKER, "pair[0].recv(1)", "blocks()"),
        (20, IN_WORKER, "while True: pass", "asyncio.create_task(blocks())"),
    ],
    ids=["asyncio", "uvloop", "child-task", "uvloop-child", "worker-read", "worker-spin"],
)
def test_blocking_call_on_the_loop(stack, stage, size, start, blocking, call):
    agent = stage(CROWD.format(size=size, start=start, blocking=blocking, call=call))
    agent.finish()
    assert_freed(stack, agent, "loop_blocked", "# blocks", "blocks")
    assert len(agent.said("finished")) == size
    stack.watched_for(0.2)
    assert {event["sessionId"] for event in stack.alerts.events} == {"s"}


def test_blocker_outside_any_session(stack, stage):
    agent = stage(
        """
        def callback():
            input()  # blocks

        async def healthy(s):
            for _ in range(10):
                await asyncio.sleep(0.05)
                s.touch()

        async def main():
            asyncio.get_running_loop().call_later(0.1, callback)
            await asyncio.gather(*(awatched(f"n{n}", healthy) for n in range(5)))

        asyncio.run(main())
        """,
        LEASE=2,
    )
    verdict = stack.alerts.wait("deadlock_detected")
    assert (verdict["reason"], verdict["sessionId"]) == ("loop_blocked", None)
    assert verdict["stuckAt"] == agent.place("# blocks", "callback")
    assert stack.snapshot()["stuckAt"] == verdict["stuckAt"]
    stack.watched_for(1)
    agent.tell()
    agent.finish()
    stack.alerts.wait("session_recovered")
    assert stack.alerts.types() == ["deadlock_detected", "session_recovered"]
    assert len(agent.said("finished")) == 5


def test_a_blocker_that_keeps_its_own_limits_harms_nobody(stack, stage):
    agent = stage("""
        async def healthy(s):
            for _ in range(6):
                await asyncio.sleep(0.05)
                s.touch()

        async def slow(s):
            await asyncio.sleep(0.1)
            time.sleep(2)

        async def main():
            crowd = (awatched(f"n{n}", healthy) for n in range(50))
            await asyncio.gather(awatched("slow", slow, idle=60), *crowd)

        asyncio.run(main())
    """)
    agent.finish()
    stack.watched_for(0.2)
    assert (len(agent.said("finished")), stack.alerts.events) == (51, [])


def test_a_real_hang_is_still_found_on_a_loop_that_keeps_blocking(stack, stage):
    agent = stage("""
        async def hog(s):
            while True:
                time.sleep(0.3)
                s.touch()
                await asyncio.sleep(0)

        async def hung(s):
            await forever()  # hangs

        async def main():
            await asyncio.gather(awatched("s", hung, idle=1), awatched("hog", hog, idle=60))

        asyncio.run(main())
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "hung")


def test_a_background_task_that_blocks_the_loop_is_the_stuck_line(stack, stage):
    agent = stage("""
        async def blocks():
            time.sleep(600)  # blocks

        async def work(s):
            background = asyncio.create_task(blocks())
            with s.step("listen"):
                await forever()

        asyncio.run(awatched("s", work, idle=1))
    """)
    verdict = assert_freed(stack, agent, "loop_blocked", "# blocks", "blocks")
    assert stack.snapshot(sessionId="s")["stuckAt"] == verdict["stuckAt"]


def test_calls_that_repeat_are_a_repetition_though_the_last_was_slow(stack, stage):
    stage("""
        async def work(s):
            s.record("search")
            await asyncio.sleep(0.1)
            time.sleep(0.5)
            s.record("search")
            s.record("search")
            time.sleep(600)

        asyncio.run(awatched("s", work, idle=60, max_repeats=3))
    """)
    assert stack.alerts.wait("session_aborted", sessionId="s")["reason"] == "repetition"
