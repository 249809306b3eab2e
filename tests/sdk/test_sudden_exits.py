"""A process that is killed just after a session's end did not die in that session."""

import signal

import pytest

from agents_sdk import Watchdog
from support.servers import RedisServer
from support.waiting import wait_for

# No other thread gets a turn between the end of the block and the kill.
KILLED = """
    import contextlib, ctypes
    kill, pid = ctypes.PyDLL(None).kill, os.getpid()
    wd = Watchdog(lease=1)
    with contextlib.ExitStack() as left_open:
        if KEEPS_ONE:
            left_open.enter_context(wd.session("left open"))
        with contextlib.ExitStack() as sessions:
            for number in range(COUNT):
                sessions.enter_context(wd.session(f"ended-{number}", parent=False))
            input()
            sys.setswitchinterval(10)
        kill(pid, SIGNAL)
"""


def silent(stack):
    return [
        each["sessionId"] for each in stack.alerts.of("deadlock_detected", reason="process_silent")
    ]


@pytest.mark.parametrize(
    ("number", "count", "keeps_one"),
    [(signal.SIGTERM, 1, False), (signal.SIGKILL, 3, True), (signal.SIGKILL, 80, False)],
)
def test_only_the_sessions_that_were_open_are_reported(stack, number, count, keeps_one):
    source = KILLED.replace("SIGNAL", str(int(number))).replace("COUNT", str(count))
    agent = stack.agent(source.replace("KEEPS_ONE", str(keeps_one)))
    wait_for(lambda: len(stack.live_sessions()) == count + keeps_one, lambda: agent.log)
    agent.tell()
    assert agent.popen.wait(30) == -number
    wait_for(lambda: len(stack.live_sessions()) == keeps_one or silent(stack))
    stack.watched_for(0.2)
    assert silent(stack) == ["left open"] * keeps_one


def test_a_redis_that_is_behind_still_hears_of_every_end(private_stack):
    """Its first reply resets the dead process's connection, after which it reads only once.

    Paused, it has one more read ahead of that reply, so the notices are doubled.
    """
    stack = private_stack
    doubled = """
    from agents_sdk._keeper.beating import end_notices
    end_notices.SINGLE_NOTICES_MAX *= 2"""
    source = KILLED.replace("SIGNAL", "9").replace("COUNT", "80").replace("KEEPS_ONE", "False")
    agent = stack.agent(doubled + source)
    wait_for(lambda: len(stack.live_sessions()) == 80, lambda: agent.log)
    stack.redis.pause()
    agent.tell()
    agent.popen.wait(30)
    stack.redis.resume()
    (holder,) = stack.client.keys(stack.keys("holder", "*"))
    wait_for(lambda: len((stack.client.hget(holder, "ended") or "").split()) == 80)


def test_leaving_a_pool_raises_no_alert(stack):
    agent = stack.agent("""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        wd = Watchdog(lease=1)

        def work(number):
            with wd.session(f"job-{number}", idle=float("inf")):
                time.sleep(0.03 * number)

        for _ in range(3):
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(work, range(6))
    """)
    agent.finish()
    wait_for(lambda: not stack.client.keys(stack.keys("holder", "*")) or silent(stack))
    assert (stack.alerts.events, stack.live_sessions()) == ([], [])


def test_an_end_does_not_wait_for_a_redis_that_reads_nothing(tmp_path):
    with (
        RedisServer(tmp_path).start() as server,
        server.client() as client,
        Watchdog(server.url) as wd,
    ):
        with wd.session():
            wait_for(lambda: client.exists("watchdog:{default}:sessions"))
            server.pause()
            notices = wd._runner._link.notices
            line = notices._line
            wait_for(lambda: [notices._write_if_free() for _ in range(2_000)] and line.unsent)
        server.resume()
        wait_for(lambda: not client.exists("watchdog:{default}:sessions"))
        wait_for(lambda: notices._write_if_free() or not line.unsent)
        assert notices.is_connected()


def test_an_abort_that_failed_is_not_passed_off_as_an_end(stack):
    agent = stack.agent("""
        import contextlib
        wd = Watchdog(lease=1, abort_grace=0.2, interrupt=False)
        async def main():
            async with wd.session("leaks", idle=0.2):
                await asyncio.to_thread(time.sleep, 600)
        with contextlib.suppress(SessionAborted):
            asyncio.new_event_loop().run_until_complete(main())
        input()
    """)
    assert stack.alerts.wait("abort_failed")["blockExited"]
    agent.kill()
    stack.alerts.wait("deadlock_detected", reason="process_silent", sessionId="leaks")
