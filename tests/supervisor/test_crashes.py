"""A death is reported at once: the leases here are far longer than the tests' patience."""

import os
import signal

import pytest

from support.waiting import PATIENCE, wait_for

AGENT = """
    with Watchdog(lease=600).session("job") as s, s.step("download"):
        say("open", pid=os.getpid())
        input()
"""


@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", '"$@" && exit; read line', "sh")])
def test_a_killed_agent_is_reported_at_once_and_once(stack, under, wrapper):
    agent = stack.agent(AGENT, under=[*under(), *wrapper])
    stack.wait_for_step("download")
    os.kill(agent.wait("open")["pid"], signal.SIGKILL)
    verdict = stack.alerts.wait("deadlock_detected")
    assert (verdict["sessionId"], verdict["reason"]) == ("job", "process_silent")
    assert verdict["stagnantStep"] == "download"
    if wrapper:
        agent.tell()
    else:
        # A grandchild's signal is known only to its parent, on all but the newest kernels.
        assert "SIGKILL" in verdict["summary"]
    assert agent.popen.wait(PATIENCE) == (0 if wrapper else -signal.SIGKILL)
    stack.alerts.wait("session_lost")
    assert stack.alerts.types() == ["deadlock_detected", "session_lost"]
    assert stack.live_sessions() == []


def test_a_worker_that_its_parent_has_not_reaped_is_reported_with_its_signal(stack, under):
    agent = stack.agent(
        """
        wd = Watchdog(lease=600)
        with wd.session("parent"):
            if not os.fork():
                with wd.session("worker"):
                    say("open", pid=os.getpid())
                    time.sleep(600)
            input()
        """,
        under=under(),
    )
    wait_for(lambda: "worker" in stack.live_sessions())
    os.kill(agent.wait("open")["pid"], signal.SIGKILL)
    assert "SIGKILL" in stack.alerts.wait("deadlock_detected", sessionId="worker")["summary"]
    agent.tell()
    agent.finish()
    assert not stack.alerts.of(sessionId="parent")


def test_the_crash_of_any_program_is_reported_with_its_signal(stack, start):
    process = start("sh", "-c", "ulimit -c 0; echo $$; kill -SEGV $$", flags=("--session", "job"))
    assert process.wait(PATIENCE) == -signal.SIGSEGV
    verdict = stack.alerts.wait("deadlock_detected", timeout=10, sessionId="job")
    assert (verdict["reason"], verdict["pid"]) == ("process_silent", int(process.stdout.read()))
    assert "SIGSEGV" in verdict["summary"]
    stack.alerts.wait("session_lost")


def test_a_process_outside_the_tree_is_not_listened_to(stack, start):
    process = start("sh", "-c", "echo $SESSION_WATCHDOG_SUPERVISOR; read line")
    path = process.stdout.readline().decode().strip()
    stranger = stack.agent(AGENT, env={"SESSION_WATCHDOG_SUPERVISOR": path})
    stack.wait_for_step("download")
    stranger.kill()
    stack.watched_for(1)
    assert stack.alerts.events == []
