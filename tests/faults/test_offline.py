"""`enforce_offline` in real processes, while a real Redis or daemon is away."""

import json
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk import SessionAborted, StepStalled, Watchdog
from support.stack import COMMAND

ABORTED = ["deadlock_detected", "session_aborted"]


@pytest.fixture
def nowhere():
    """A port of ours that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"redis://127.0.0.1:{held.getsockname()[1]}"


def test_hangs_are_freed_before_redis_was_ever_reached_and_filed_when_it_comes(private_stack):
    stack = private_stack
    stack.redis.kill()
    agent = stack.agent("""
        import subprocess
        wd = Watchdog(enforce_offline=True)
        try:
            with wd.session("sleeper", idle=0.5):
                child = subprocess.Popen(["sleep", "60"])
                child.wait()  # stuck
        except SessionAborted as e:
            say("freed", reason=e.reason, incident=e.incident_id, child=child.poll())
        say("health", problem=wd.health().problem)
        input()
    """)
    freed = agent.wait("freed")
    assert freed["reason"] == "no_progress" and freed["child"] is not None
    assert "enforces its sessions' limits by itself" in agent.wait("health")["problem"]
    stack.redis.start()
    stack.start_daemon()
    stack.alerts.wait("session_aborted", incidentId=freed["incident"])
    snapshot = stack.snapshot(incidentId=freed["incident"])
    assert snapshot["stuckAt"] == agent.place("# stuck", "<module>")
    agent.tell()
    agent.finish()
    stack.watched_for(0.2)
    assert stack.alerts.types(sessionId="sleeper") == ABORTED
    (incident,) = json.loads(stack.cli("incidents", "--json").stdout)
    assert incident["reason"] == "no_progress"


def test_a_deadlock_of_locks_with_no_daemon_costs_one_session(idle_stack):
    wd = idle_stack.watchdog(enforce_offline=True)
    locks, both_hold = {"db": threading.Lock(), "cache": threading.Lock()}, threading.Barrier(2)

    def take(first, second):
        try:
            with wd.session(first) as s, s.acquire(locks[first], first):
                both_hold.wait()
                with s.acquire(locks[second], second, timeout=25):
                    return "done"
        except SessionAborted as error:
            return error.reason

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(take, ("db", "cache"), ("cache", "db"))) == ["done", "wait_cycle"]
    wd.close()
    idle_stack.start_daemon()
    idle_stack.alerts.wait("session_aborted")
    (alert,) = idle_stack.alerts.of("deadlock_detected")
    assert sorted(alert["cycle"]) == ["cache", "db"]


def test_recover_applies_offline_and_each_stall_is_filed_once(idle_stack):
    wd, stalls = idle_stack.watchdog(enforce_offline=True), []
    with pytest.raises(SessionAborted), wd.session("job", idle=60, recover=2) as s:
        while True:
            try:
                with s.step("build", idle=0.2):
                    child = subprocess.Popen(["sleep", "60"])
                    child.wait()
            except StepStalled as error:
                assert child.poll() is not None
                stalls.append(error.incident_id)
    assert len(set(stalls)) == 2
    wd.close()
    idle_stack.start_daemon()
    idle_stack.alerts.wait("session_aborted")
    for id in stalls:
        assert idle_stack.alerts.types(incidentId=id) == ["deadlock_detected", "step_recovered"]
    assert len(idle_stack.alerts.of("deadlock_detected")) == 3


def test_a_redis_that_accepts_and_never_answers_holds_no_abort_back():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"redis://127.0.0.1:{mute.getsockname()[1]}"
        wd = Watchdog(url, enforce_offline=True, lease=600)
        with pytest.raises(SessionAborted, match="no_progress"), wd.session(idle=0.2):
            time.sleep(25)
        # Its tries have not timed out yet, so the wait for an answer was what ran out.
        assert "Still connecting" in wd.health().problem
    wd.close()


def test_a_session_that_blocks_its_loop_is_freed_and_its_neighbour_spared(idle_stack, nowhere):
    agent = idle_stack.agent(f"""
        wd = Watchdog({nowhere!r}, enforce_offline=True)
        async def neighbour():
            async with wd.session(idle=1) as s:
                while not blocker.done():
                    s.touch()
                    await asyncio.sleep(0.02)
            say("spared")
        async def block():
            try:
                async with wd.session(idle=1.3):
                    await asyncio.sleep(0.1)
                    time.sleep(60)
            except SessionAborted as e:
                say("freed", reason=e.reason)
        async def main():
            global blocker
            blocker = asyncio.create_task(block())
            await neighbour()
        asyncio.run(main())
    """)
    agent.finish()
    assert agent.said("freed", reason="loop_blocked") and agent.said("spared")


def test_under_run_a_session_that_holds_the_gil_is_freed(idle_stack, nowhere):
    source = """
        import re
        wd = Watchdog(enforce_offline=True, lease=1)
        try:
            with wd.session(idle=0.5):
                re.match("(a+)+$", "a" * 60 + "b")
        except SessionAborted as e:
            say("freed", reason=e.reason)
    """
    env = {"SESSION_WATCHDOG_REDIS_URL": nowhere}
    agent = idle_stack.agent(source, env=env, under=[*COMMAND, "run", "--"])
    assert agent.wait("freed")["reason"] == "no_progress"


def test_a_child_forked_during_an_outage_keeps_the_policy_that_its_parent_heard(private_stack):
    stack = private_stack
    settings = stack.folder / "settings.toml"
    settings.write_text('[[policy.rules]]\naction = "alert"\nlabels = { tier = "gold" }\n')
    stack.start_daemon(env={"SESSION_WATCHDOG_CONFIG": str(settings)})
    agent = stack.agent("""
        wd = Watchdog(enforce_offline=True)
        while not wd.health().watched:
            time.sleep(0.02)
        say("watched")
        input()
        if os.fork() == 0:
            def gold():
                with wd.session("gold", idle=0.1, labels={"tier": "gold"}):
                    freed.wait()
                say("spared")
            freed, thread = threading.Event(), threading.Thread(target=gold)
            thread.start()
            try:
                with wd.session("free", idle=0.5):
                    time.sleep(60)
            except SessionAborted as e:
                say("freed", session=e.session_id)
            freed.set()
            thread.join()
            os._exit(0)
        os.wait()
    """)
    agent.wait("watched")
    stack.redis.kill()
    agent.tell()
    agent.finish()
    assert agent.said("freed", session="free") and agent.said("spared")
