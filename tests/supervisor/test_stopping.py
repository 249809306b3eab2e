"""A verdict on the command's own session stops its whole tree."""

import shutil

import psutil

from session_watchdog.supervisor.tree import is_alive
from support.servers import program
from support.waiting import PATIENCE, wait_for


def test_a_silent_command_is_stopped_with_its_orphans_and_stopped_children(stack, start):
    script = """
        (setsid sleep 600 & echo $!)
        sleep 600 & kill -STOP $!; echo $!
        while [ ! -e "$0" ]; do echo waiting >&2; sleep 0.1; done
        wait
    """
    go = stack.folder / "go"
    process = start("sh", "-c", script, go, flags=("--idle", 1, "--service", "crawler"))
    others = [psutil.Process(int(process.stdout.readline())) for _ in range(2)]
    go.touch()
    assert process.wait(PATIENCE) == 124
    assert not any(map(is_alive, others))
    aborted = stack.alerts.wait("session_aborted", service="crawler", reason="no_progress")
    assert stack.alerts.types() == ["deadlock_detected", "session_aborted"]
    assert aborted["incidentId"] in process.stderr.read().decode()
    assert {each.pid for each in others} < {each["pid"] for each in stack.snapshot()["children"]}


def test_without_kill_after_a_command_that_ignores_term_is_an_honest_failure(stack, start):
    process = start("sh", "-c", "trap '' TERM; echo ready; read line", flags=("--session", "job"))
    assert process.stdout.readline() == b"ready\n"
    wait_for(stack.live_sessions)
    assert stack.cli("abort", "job").returncode == 1
    stack.alerts.wait("abort_failed", reason="operator")
    assert process.poll() is None and not stack.alerts.of("session_aborted")
    process.communicate(b"\n", PATIENCE)
    assert process.returncode == 124
    stack.alerts.wait("session_aborted")


def test_with_kill_after_it_is_killed(stack, start):
    flags = "--idle", 1, "--kill-after", 0.3
    process = start("sh", "-c", "trap '' TERM; sleep 600", flags=flags)
    assert process.wait(PATIENCE) == 124
    stack.alerts.wait("session_aborted")


def test_kill_after_follows_a_descendants_abort_that_failed(stack, under):
    agent = stack.agent(
        """
        with Watchdog(abort_grace=0.2).session("job", idle=0.2) as s, s.shield():
            time.sleep(600)
        """,
        under=under("--kill-after", 0.3, "--session", "whole"),
    )
    assert agent.popen.wait(PATIENCE) == 124
    stack.alerts.wait("session_aborted", sessionId="whole")
    stack.alerts.wait("abort_failed", sessionId="job")


def test_an_observing_daemon_stops_nothing(idle_stack, under):
    idle_stack.start_daemon("--observe")
    agent = idle_stack.agent(
        """
        with Watchdog(lease=0.3).session("job"):
            say("open", pid=os.getpid())
            input()
        """,
        under=under("--kill-after", 0.2, "--session", "whole"),
    )
    process = psutil.Process(agent.wait("open")["pid"])
    wait_for(lambda: "job" in idle_stack.live_sessions())
    process.suspend()
    idle_stack.alerts.wait("snapshot_exported", sessionId="whole", reason="step_timeout")
    idle_stack.watched_for(0.5)
    process.resume()
    idle_stack.alerts.wait("session_recovered", sessionId="whole")
    agent.tell()
    agent.finish()
    assert not idle_stack.alerts.of("session_aborted")


def test_without_readable_stacks_the_snapshot_says_why_and_lists_the_processes(stack, start):
    impostor = stack.folder / "python3"
    shutil.copy(program("sleep"), impostor)
    process = start("sh", "-c", f"{impostor} 600; : --token=abcdef123456", flags=("--idle", 1))
    assert process.wait(PATIENCE) == 124
    snapshot = stack.snapshot()
    assert "py-spy could not read it" in snapshot["notes"]["stacks"]
    shell, child = (each["command"] for each in snapshot["children"])
    assert shell.endswith("--token=[masked]") and child == f"{impostor} 600"
