"""Sessions that wait for each other, and waits that only look as if they did."""

import pytest

from support.outcomes import assert_freed, assert_left_alone


def one_victim(stack, agents):
    for agent in agents:
        agent.finish()
    (aborted,) = [each for agent in agents for each in agent.said("aborted")]
    stack.alerts.wait("session_aborted", sessionId=aborted["id"])
    (verdict,) = stack.alerts.of("deadlock_detected")
    assert (verdict["reason"], verdict["sessionId"]) == ("wait_cycle", aborted["id"])
    return verdict


@pytest.mark.parametrize(
    "call", ["child()", "asyncio.create_task(child())", "asyncio.wait_for(child(), 600)"]
)
def test_parent_holds_the_childs_slot(stack, stage, call):
    agent = stage(f"""
        slot = asyncio.Semaphore(1)

        async def needs_slot(s):
            async with s.acquire(slot, "worker slot"):  # hangs
                pass

        def child():
            return awatched("child", needs_slot, idle=600)

        async def parent(s):
            async with s.acquire(slot, "worker slot"):
                await {call}

        asyncio.run(awatched("parent", parent, idle=600))
    """)
    verdict = one_victim(stack, [agent])
    assert verdict["cycle"] == ["child", "parent"]
    assert verdict["summary"].splitlines() == [
        "'child' waits for 'worker slot', held by 'parent'.",
        "'parent' waits for its child 'child'.",
    ]
    assert verdict["stuckAt"] == agent.place("# hangs", "needs_slot")
    assert agent.said("finished", id="parent")


@pytest.mark.parametrize(
    "block",
    [
        "with s.waiting('it', on='child')",
        "with s.waiting('it')",
        "with s.step('join')",
        "async with s.step('join')",
    ],
)
def test_a_parent_that_awaits_its_child_in_a_later_block_is_spared_too(stack, stage, block):
    agent = stage(f"""
        slot = asyncio.Semaphore(1)

        async def child(s):
            async with s.acquire(slot, "slot"): pass

        async def parent(s):
            async with s.acquire(slot, "slot"):
                task = asyncio.create_task(awatched("child", child, idle=600))
                await asyncio.sleep(0.1)
                {block}:
                    await task

        async def queues_up():
            async with slot: pass

        async def main():
            await asyncio.gather(awatched("parent", parent, idle=600), queues_up())

        asyncio.run(main())
    """)
    assert one_victim(stack, [agent])["sessionId"] == "child"
    assert agent.said("finished", id="parent")


@pytest.mark.parametrize(
    ("wait", "line"),
    [
        ("with s.acquire(lock, 'cache'): pass", "'blocker' waits for 'cache', held by 'other'."),
        (
            "with s.waiting('a reply', on='other'): done.wait()",
            "'blocker' waits for 'a reply', from 'other'.",
        ),
    ],
    ids=["lock", "reply"],
)
def test_a_wait_that_blocks_the_loop_of_the_one_waited_for(stack, stage, wait, line):
    agent = stage(f"""
        lock, done = threading.Lock(), threading.Event()

        async def other(s):
            with s.acquire(lock, "cache"):
                await asyncio.sleep(0.1)
            done.set()

        async def blocker(s):
            {wait}

        async def main():
            await asyncio.gather(*(awatched(w.__name__, w, idle=600) for w in (other, blocker)))

        asyncio.run(main())
    """)
    verdict = one_victim(stack, [agent])
    assert verdict["summary"].splitlines() == [
        line,
        "'other' waits for its event loop, blocked by 'blocker'.",
    ]
    assert agent.said("finished", id="other")


def test_a_task_that_blocks_the_loop_for_its_siblings_lock(stack, stage):
    agent = stage("""
        lock = threading.Lock()

        async def tool(s):
            with s.acquire(lock, "cache"), s.step("fetch"):
                await asyncio.sleep(0.1)

        asyncio.run(awatched("s", lambda s: asyncio.gather(tool(s), tool(s)), idle=600))
    """)
    assert one_victim(stack, [agent])["cycle"] == ["s"]


def test_two_locks_in_opposite_order_spare_a_waiter_outside_the_cycle(stack, stage):
    agent = stage("""
        locks, both_hold = {"a": threading.Lock(), "b": threading.RLock()}, threading.Barrier(3)

        def takes(first, second):
            def work(s):
                with s.acquire(locks[first], first):
                    both_hold.wait()
                    with s.acquire(locks[second], second): pass
            return work

        def queues_up(s):
            both_hold.wait()
            time.sleep(0.3)
            with s.acquire(locks["a"], "a"): pass

        works = {"left": takes("a", "b"), "right": takes("b", "a"), "late": queues_up}
        for thread in [in_thread(name, work, idle=600) for name, work in works.items()]:
            thread.join()
    """)
    verdict = one_victim(stack, [agent])
    assert sorted(verdict["cycle"]) == ["left", "right"]
    assert len(agent.said("finished")) == 2


def test_two_tasks_of_one_session_deadlock_it(stack, stage):
    agent = stage("""
        a, b = asyncio.Lock(), asyncio.Lock()

        async def take(s, first, second):
            async with s.acquire(first, "first"):
                await asyncio.sleep(0)
                async with s.acquire(second, "second"): pass

        asyncio.run(awatched("s", lambda s: asyncio.gather(take(s, a, b), take(s, b, a)), idle=600))
    """)
    assert one_victim(stack, [agent])["cycle"] == ["s"]


ASKS = """
    import redis
    me, other = os.environ["ME"], os.environ["OTHER"]
    mail = redis.Redis.from_url(os.environ["SESSION_WATCHDOG_REDIS_URL"], socket_timeout=600)
    box = os.environ["SESSION_WATCHDOG_NAMESPACE"]

    def ask(s):
        say("started")
        input()
        with s.waiting("an answer", on=other):
            mail.blpop([box + me], 0)

    watched(me, ask, idle=600)
    mail.rpush(box + other, "an answer")
"""


def test_two_agents_ask_each_other_and_the_later_one_goes(stack, stage):
    planner = stage(ASKS, ME="planner", OTHER="coder")
    coder = stage(ASKS, ME="coder", OTHER="planner")
    planner.tell()
    coder.wait("started")
    stack.wait_for_step("an answer")
    stack.watched_for(1.5)
    assert stack.alerts.events == []
    coder.tell()
    assert one_victim(stack, [planner, coder])["cycle"] == ["coder", "planner"]
    assert planner.said("finished")


def test_redis_locks_deadlock_across_processes(stack, stage):
    source = """
        import redis
        client = redis.Redis.from_url(os.environ["SESSION_WATCHDOG_REDIS_URL"])
        first, second = os.environ["ORDER"]

        def take(s, name):
            lock = client.lock(os.environ["SESSION_WATCHDOG_NAMESPACE"] + name)
            return s.acquire(lock, name, shared=True)

        def work(s):
            with take(s, first):
                say("holding")
                input()
                with take(s, second): pass

        watched(first, work, idle=600)
    """
    agents = [stage(source, ORDER=order) for order in ("ab", "ba")]
    for agent in agents:
        agent.wait("holding")
    for agent in agents:
        agent.tell()
    assert sorted(one_victim(stack, agents)["cycle"]) == ["a", "b"]


def test_fork_with_a_held_lock(stack, stage):
    agent = stage(
        """
        lock = threading.Lock()

        def child(s):
            with lock: pass  # hangs

        def parent(s):
            with lock:
                if (pid := os.fork()) == 0:
                    say("forked", pid=os.getpid())
                    watched("s", child)
                    wd.close()
                    os._exit(0)
            while os.waitpid(pid, os.WNOHANG)[0] == 0:
                s.touch()
                time.sleep(0.01)

        watched("parent", parent, idle=5)
        """
    )
    agent.finish()
    verdict = assert_freed(stack, agent, "no_progress", "# hangs", "child")
    assert verdict["pid"] == agent.wait("forked")["pid"] != agent.pid
    assert agent.said("finished", id="parent")


def test_a_wait_for_a_session_that_has_ended_is_warned_of_once(stack, stage):
    agent = stage("""
        def waits(on):
            def work(s):
                s.on_warning(lambda warning: say("warned", reason=warning.reason, on=on))
                with s.waiting("the report", on=on):
                    threading.Event().wait()
            return work

        watched("reporter", lambda s: None)
        in_thread("orphan", waits("reporter")), in_thread("early", waits("not started yet"))
        input()
    """)
    agent.wait("warned", reason="orphaned_wait", on="reporter")
    stack.watched_for(1.5)
    (warning,) = stack.alerts.events
    assert (warning["type"], warning["reason"]) == ("stall_warning", "orphaned_wait")
    assert warning["sessionId"] == "orphan"


PHANTOMS = {
    "semaphore-with-a-running-holder": """
        slots, lock = asyncio.Semaphore(2), asyncio.Lock()

        async def runs(s):
            async with s.acquire(slots, "slots"):
                await asyncio.sleep(2.5)

        async def holds_slot(s):
            async with s.acquire(slots, "slots"):
                await asyncio.sleep(0.05)
                async with s.acquire(lock, "lock"): pass

        async def holds_lock(s):
            async with s.acquire(lock, "lock"), s.acquire(slots, "slots"): pass

        async def main():
            works = runs, holds_slot, holds_lock
            await asyncio.gather(*(awatched(each.__name__, each, idle=60) for each in works))
    """,
    "semaphore-with-a-holder-that-declares-nothing": """
        slots, threads_slots = asyncio.Semaphore(2), threading.Semaphore(2)

        async def bare():
            with threads_slots:
                async with slots:
                    await asyncio.sleep(2.5)

        def takes_two(semaphore):
            async def work(s):
                async with s.acquire(semaphore, "slots"), s.acquire(semaphore, "slots"): pass
            return awatched("s", work, idle=60)

        async def main():
            await asyncio.gather(bare(), takes_two(slots), takes_two(threads_slots))
    """,
    "work-blocks-the-loop-inside-a-wait": """
        async def waits(s):
            with s.waiting("a reply", on="other"):
                time.sleep(2.5)

        async def main():
            other = awatched("other", lambda s: asyncio.sleep(0.1), idle=60)
            await asyncio.gather(other, awatched("s", waits, idle=60))
    """,
    "a-thread-replies-to-a-wait-that-blocks-the-loop": """
        done = threading.Event()

        async def waits(s):
            with s.waiting("a reply", on="other"):
                done.wait()

        async def replies(s):
            await asyncio.to_thread(lambda: (time.sleep(2.5), done.set()))

        async def main():
            await asyncio.gather(awatched("other", replies, idle=60), awatched("s", waits, idle=60))
    """,
    "own-tasks-share-a-slot": """
        slot = asyncio.Semaphore(1)

        async def fetch(s, seconds):
            async with s.acquire(slot, "slot"):
                await asyncio.wait_for(asyncio.to_thread(time.sleep, seconds), 60)

        async def main():
            await awatched("s", lambda s: asyncio.gather(fetch(s, 2.5), fetch(s, 0)), idle=60)
    """,
    "parent-works-while-its-child-waits": """
        slot = asyncio.Lock()

        async def child(s):
            async with s.acquire(slot, "slot"): pass

        async def parent(s):
            async with s.acquire(slot, "slot"):
                task = asyncio.create_task(awatched("child", child, idle=60))
                await asyncio.sleep(1.8)
                with s.step("other work"):
                    await asyncio.sleep(1.8)
            await task

        async def main():
            await awatched("parent", parent, idle=60)
    """,
    "parent-delegates-other-work-while-its-child-waits": """
        slot = asyncio.Lock()

        async def child(s):
            async with s.acquire(slot, "slot"): pass

        async def parent(s):
            async with s.acquire(slot, "slot"):
                task = asyncio.create_task(awatched("child", child, idle=60))
                await asyncio.wait_for(asyncio.to_thread(time.sleep, 2.5), 60)
            await task

        async def main():
            await awatched("parent", parent, idle=60)
    """,
    "replies-in-flight": """
        boxes = {"a": asyncio.Queue(), "b": asyncio.Queue()}

        def talks(me, other):
            async def work(s):
                for _ in range(6):
                    asyncio.get_running_loop().call_later(0.4, boxes[other].put_nowait, "hi")
                    with s.waiting("a reply", on=other):
                        await boxes[me].get()
            return awatched(me, work, idle=60)

        async def main():
            await asyncio.gather(talks("a", "b"), talks("b", "a"))
    """,
    "another-run-of-the-session-is-running": """
        done = asyncio.Event()

        def waits(on):
            async def work(s):
                with s.waiting("a reply", on=on):
                    await done.wait()
            return work

        async def runs(s):
            await asyncio.sleep(2.5)
            done.set()

        async def main():
            runs_of = [("a", waits("b")), ("b", waits("a")), ("b", runs)]
            await asyncio.gather(*(awatched(id, work, idle=60) for id, work in runs_of))
    """,
}


@pytest.mark.parametrize("case", PHANTOMS)
def test_no_phantom_deadlock(stack, stage, case):
    assert_left_alone(stack, stage(PHANTOMS[case] + "\n        asyncio.run(main())"))


def test_an_observed_cycle_is_reported_once_and_recovers(stack, stage):
    agent = stage("""
        done = threading.Event()

        def waits(on):
            def work(s):
                with s.waiting("a reply", on=on):
                    done.wait()
                threading.Event().wait()
            return work

        for me, other in ("ab", "ba"):
            in_thread(me, waits(other), idle=600, observe=True)
        input()
        done.set()
        input()
    """)
    stack.alerts.wait("deadlock_detected", reason="wait_cycle")
    stack.watched_for(1.5)
    agent.tell()
    stack.alerts.wait("session_recovered")
    assert stack.alerts.types() == ["deadlock_detected", "session_recovered"]
