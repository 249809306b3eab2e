"""Processes that cannot speak for themselves: the GIL is held, or only a thread is left."""

import json
from importlib.resources import files

import jsonschema
import pytest

from support.waiting import PATIENCE, wait_for

SCHEMA = json.loads(files("session_watchdog").joinpath("schemas/snapshot.schema.json").read_text())

REGEX = """
    import re
    def check():
        re.match(r"(a+)+$", "a" * 64 + "!")  # backtracks
"""
POWER = """
    def work():
        with wd.session("job") as s, s.step("compute"):
            base = int(input())
            base ** 10 ** 9  # burns
    wd = Watchdog(lease=1)
    threading.Thread(target=work, name="worker").start()
"""


def outside_snapshot(stack, **fields):
    snapshot = stack.snapshot(**fields)
    jsonschema.validate(snapshot, SCHEMA)
    assert snapshot["takenBy"] == "supervisor"
    return snapshot


def test_without_run_a_regex_is_only_a_silence(stack):
    agent = stack.agent(f"""{REGEX}
    with Watchdog(lease=0.5).session("job") as s, s.step("validate"):
        input()
        check()
    """)
    stack.wait_for_step("validate")
    agent.tell()
    verdict = stack.alerts.wait("deadlock_detected")
    assert (verdict["reason"], verdict["stagnantStep"]) == ("process_silent", "validate")


def test_regexes_that_start_with_their_sessions_are_seen_from_outside_and_freed(stack, under):
    agent = stack.agent(
        f"""{REGEX}
    wd = Watchdog(lease=1)
    for name in ("job", "next"):
        try:
            with wd.session(name, idle=1) as s, s.step("validate"):
                check()
        except SessionAborted as e:
            say("aborted", reason=e.reason, at=e.stuck_at, step=e.step)
    """,
        under=under(),
    )
    agent.finish()
    place = agent.place("# backtracks", "check")
    facts = {"word": "aborted", "reason": "no_progress", "at": place, "step": "validate"}
    assert agent.said("aborted") == [facts, facts]
    silence = stack.alerts.wait("deadlock_detected")
    assert (silence["reason"], silence["stagnantStep"]) == ("process_silent", "validate")
    snapshot = outside_snapshot(stack, incidentId=silence["incidentId"])
    assert (snapshot["stuckAt"], snapshot["sessionId"]) == (place, "job")
    for name in ("job", "next"):
        stack.alerts.wait("session_aborted", sessionId=name)
        assert len(stack.alerts.of("deadlock_detected", sessionId=name)) == 2


def test_a_regex_on_a_loop_costs_only_its_own_session(stack, under):
    agent = stack.agent(
        f"""{REGEX}
    async def neighbour(wd, done):
        async with wd.session(idle=1) as s:
            while not done.is_set():
                await asyncio.sleep(0.05)
                s.touch()
        say("unharmed")

    async def main():
        wd, done = Watchdog(lease=1), asyncio.Event()
        neighbours = [asyncio.create_task(neighbour(wd, done)) for _ in range(20)]
        await asyncio.sleep(0.2)
        try:
            async with wd.session("job", idle=2):
                check()
        except SessionAborted as e:
            say("aborted", reason=e.reason)
        await asyncio.sleep(0.2)
        done.set()
        await asyncio.gather(*neighbours)

    asyncio.run(main())
    """,
        under=under(),
    )
    agent.finish()
    assert agent.wait("aborted")["reason"] == "loop_blocked"
    assert len(agent.said("unharmed")) == 20
    stack.alerts.wait("session_aborted", sessionId="job")
    assert len(stack.alerts.of("session_aborted")) == 1


def test_without_the_right_to_read_incidents_it_says_so_and_still_frees(private_stack, under):
    stack = private_stack
    # Every key of the namespace but those of incidents.
    patterns = [f"~{stack.keys.prefix}{each}" for each in ("[^i]*", "inbox:*")]
    stack.client.execute_command("ACL", "SETUSER", "agent", "on", ">secret", "+@all", *patterns)
    stack.start_daemon()
    agent = stack.agent(
        f"""{REGEX}
    with Watchdog(lease=1).session("job", idle=0.5):
        check()
    """,
        under=under("--redis", stack.redis.url.replace("//", "//agent:secret@")),
    )
    assert agent.popen.wait(PATIENCE) == 1
    assert "SessionAborted" in agent.log and agent.log.count("may not read incidents") == 1


def test_an_operator_frees_a_regex_that_is_within_its_limit(stack, under):
    agent = stack.agent(
        f"""{REGEX}
    try:
        with Watchdog(lease=60).session("job"):
            check()
    except SessionAborted as e:
        say("aborted", reason=e.reason)
    """,
        under=under(),
    )
    wait_for(lambda: "job" in stack.live_sessions())
    assert stack.cli("abort", "job").returncode == 0
    assert agent.wait("aborted")["reason"] == "operator"


def test_under_an_observing_daemon_a_regex_is_judged_once_and_left_alone(idle_stack, under):
    idle_stack.start_daemon("--observe")
    alerts = idle_stack.alerts
    agent = idle_stack.agent(
        f"""{REGEX}
    with Watchdog(lease=1).session("job", idle=0.5):
        check()
    """,
        under=under(),
    )
    alerts.wait("deadlock_detected", reason="no_progress")
    wait_for(lambda: len(alerts.of("deadlock_detected", reason="process_silent")) == 2)
    idle_stack.watched_for(1.5)
    assert agent.popen.poll() is None
    assert len(alerts.of("deadlock_detected")) == 3 and len(alerts.of("session_recovered")) == 1


@pytest.mark.parametrize("solve", ["computes", "sleeps"])
def test_a_solver_within_its_limit_is_silent_once_and_recovers(stack, under, solve):
    agent = stack.agent(
        """
        import ctypes, re, signal
        def finish(*_): raise StopIteration
        def computes():
            signal.signal(signal.SIGALRM, finish)
            signal.alarm(4)
            try:
                re.match(r"(a+)+$", "a" * 64 + "!")
            except StopIteration:
                return 0
        def sleeps():
            return ctypes.PyDLL(None).sleep(4)

        with Watchdog(lease=1).session("job", idle=60) as s:
            solve = globals()[input()]
            with s.step("solve", timeout=60):
                say("solved", cut_short=solve())
            input()
        """,
        under=under(),
    )
    wait_for(lambda: "job" in stack.live_sessions())
    agent.tell(solve)
    assert agent.wait("solved")["cut_short"] == 0
    stack.alerts.wait("session_recovered")
    agent.tell()
    agent.finish()
    stack.watched_for(0.2)
    assert stack.alerts.types() == ["deadlock_detected", "session_recovered"]
    snapshot = outside_snapshot(stack)
    assert snapshot["stuckAt"].endswith(f"in {solve}")
    if solve == "computes":
        assert snapshot["stagnantStep"] == "solve"


def test_without_run_a_giant_power_is_only_a_silence(stack):
    agent = stack.agent(POWER)
    stack.wait_for_step("compute")
    agent.tell(10)
    assert stack.alerts.wait("deadlock_detected")["reason"] == "process_silent"


def test_a_giant_power_in_a_worker_gets_a_snapshot_and_kill_after_ends_it(stack, under):
    agent = stack.agent(POWER, under=under("--kill-after", 1))
    stack.wait_for_step("compute")
    agent.tell(10)
    assert agent.popen.wait(PATIENCE) == 124
    snapshot = outside_snapshot(stack, sessionId="job", reason="process_silent")
    assert snapshot["stuckAt"] == agent.place("# burns", "work")
    assert snapshot["threads"][0]["name"] == "worker"
    stack.alerts.wait("session_lost", sessionId="job")
    assert stack.alerts.types(sessionId="job") == ["deadlock_detected", "session_lost"]


def test_a_thread_left_at_exit_is_named(stack, under):
    agent = stack.agent(
        """
        def linger():
            threading.Event().wait()  # lingers, with password="hunter2"
        with Watchdog().session("job"):
            threading.Thread(target=linger, name="exporter").start()
        """,
        under=under("--idle", 3),
    )
    assert agent.popen.wait(PATIENCE) == 124
    verdict = stack.alerts.wait("deadlock_detected")
    place = agent.place("# lingers", "linger")
    assert (verdict["reason"], verdict["stuckAt"]) == ("no_progress", place)
    snapshot = outside_snapshot(stack)
    assert [each["name"] for each in snapshot["threads"]] == ["exporter", "MainThread"]
    assert "Event().wait()" in str(snapshot) and "hunter2" not in str(snapshot)
