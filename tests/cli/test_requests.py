"""`abort` and `snapshot`."""

import json
import signal
from pathlib import Path

from agents_sdk.wire.scripts import BEAT
from support.waiting import PATIENCE, wait_for

TWO_RUNS = """
    wd = Watchdog()

    async def work(step):
        try:
            async with wd.session("job") as s:
                with s.step(step):
                    await asyncio.Event().wait()  # waits
        except SessionAborted as e:
            say("aborted", step=step, reason=e.reason, incident=e.incident_id)

    async def main():
        await asyncio.gather(work("first"), work("second"), asyncio.to_thread(input))

    asyncio.run(main())
"""


def two_runs(stack):
    agent = stack.agent(TWO_RUNS)
    stack.wait_for_step("first")
    stack.wait_for_step("second")
    return agent


def waiting_commands(stack, holder="other"):
    return stack.client.exists(stack.keys("inbox", holder), stack.keys("bell", holder))


def test_abort_stops_every_live_run(stack, read_json):
    agent = two_runs(stack)
    done = stack.cli("abort", "job")
    assert done.returncode == 0 and "No daemon" not in done.stderr
    wait_for(lambda: len(agent.said("aborted")) == 2)
    for each in agent.said("aborted"):
        assert each["reason"] == "operator"
        assert f"at {agent.place('# waits', 'work')}. Incident {each['incident']}." in done.stdout
        stack.alerts.wait("session_aborted", incidentId=each["incident"], reason="operator")
    assert stack.alerts.of("deadlock_detected") == []
    assert [each["outcome"] for each in read_json(stack, "incidents")] == ["session_aborted"] * 2

    again = stack.cli("abort", "job")
    assert again.returncode == 1 and "There is no live session 'job'" in again.stderr


def test_abort_of_one_run_spares_the_other(stack, read_json):
    agent = two_runs(stack)
    runs = {each["step"]: each["runId"] for each in read_json(stack, "ps")}
    assert stack.cli("abort", "another", "--run", runs["first"]).returncode == 1
    (outcome,) = read_json(stack, "abort", "job", "--run", runs["second"])
    assert (outcome["result"], outcome["runId"]) == ("aborted", runs["second"])
    assert agent.wait("aborted")["incident"] == outcome["incidentId"]
    assert [each["step"] for each in stack.records()] == ["first"]
    both = read_json(stack, "abort", "--run", runs["first"], "--run", runs["second"])
    assert [each["result"] for each in both] == ["aborted"] * 2 and outcome in both
    assert stack.cli("abort", "another", "--run", runs["first"]).returncode == 1


def test_both_work_with_no_daemon_and_their_alerts_follow_later(idle_stack):
    agent = two_runs(idle_stack)
    taken = idle_stack.cli("snapshot", "job")
    assert taken.returncode == 0 and taken.stdout.count("Snapshot ") == 2
    done = idle_stack.cli("abort", "job")
    assert done.returncode == 0 and "No daemon is watching" in done.stderr
    incident = agent.wait("aborted")["incident"]
    assert "# waits" in idle_stack.cli("show", incident).stdout

    idle_stack.start_daemon()
    idle_stack.alerts.wait("session_aborted", incidentId=incident)


SLEEPER = """
    import queue

    def work():
        with Watchdog(abort_grace=0.3).session("job") as s, s.step("sleep"):
            queue.SimpleQueue().get()

    threading.Thread(target=work, name="sleeper").start()
"""


def test_aborts_that_no_daemon_has_recorded_yet_share_an_incident(idle_stack, read_json):
    idle_stack.agent(SLEEPER)
    idle_stack.wait_for_step("sleep")
    first, again = (read_json(idle_stack, "abort", "job", status=1)[0] for _ in range(2))
    assert (again["result"], again["incidentId"]) == ("abort_failed", first["incidentId"])


def test_an_abort_that_does_not_free_the_session_fails(stack, read_json):
    stack.agent(SLEEPER)
    stack.wait_for_step("sleep")
    done = stack.cli("abort", "job")
    assert (done.returncode, done.stdout) == (1, "")
    assert "failed" in done.stderr and "'sleeper'" in done.stderr

    (again,) = read_json(stack, "abort", "job", status=1)
    assert (again["result"], again["mayFollow"]) == ("abort_failed", True)
    assert [each["incidentId"] for each in read_json(stack, "incidents")] == [again["incidentId"]]
    shown = stack.cli("show", again["incidentId"]).stdout
    assert "abort failed" in shown and "Leaked thread sleeper" in shown


def test_an_observed_session_gives_a_snapshot_but_is_never_aborted(stack, read_json):
    agent = stack.agent("""
        with Watchdog().session("job", observe=True) as s, s.step("read"):
            input()  # reads
        say("finished")
    """)
    stack.wait_for_step("read")
    refused = stack.cli("abort", "job")
    assert refused.returncode == 1 and "observe=True" in refused.stderr

    (taken,) = read_json(stack, "snapshot", "job")
    assert taken["snapshot"]["stuckAt"] == agent.place("# reads", "<module>")
    assert json.loads(Path(taken["snapshotPath"]).read_text()) == taken["snapshot"]
    assert "input()  # reads" in stack.cli("show", taken["snapshotId"][:8]).stdout
    assert stack.client.zcard(stack.keys("incidents")) == 0
    agent.tell()
    agent.wait("finished")


def test_a_snapshot_is_shown_even_if_its_file_cannot_be_written(idle_stack):
    idle_stack.snapshot_dir.write_text("a file is in the way")
    idle_stack.start_daemon()
    two_runs(idle_stack)
    done = idle_stack.cli("snapshot", "job")
    assert done.returncode == 0 and "# waits" in done.stdout
    assert "cannot be written" in done.stderr


def test_nothing_is_sent_to_a_process_that_is_known_to_be_silent(stack, file_runs, read_json):
    file_runs(stack, [{"id": "job"}], lease_ms=1_500)
    stack.alerts.wait("deadlock_detected", reason="process_silent")
    stack.daemon.terminate()  # Or it would go on to give the process up for lost.
    (outcome,) = read_json(stack, "abort", "job", status=1)
    assert (outcome["result"], outcome["mayFollow"]) == ("silent", False)
    assert "process 7 on far is silent" in outcome["summary"]
    assert not any(b"operator" in each for each in stack.client.hvals(stack.keys("inbox", "other")))


def test_with_no_daemon_a_dead_process_gets_one_lease_to_answer(idle_stack, file_runs):
    file_runs(idle_stack, [{"id": "job"}], lease_ms=100)
    done = idle_stack.cli("abort", "job")
    assert done.returncode == 1
    assert "is silent" in done.stderr and "No request is left" in done.stderr
    assert not waiting_commands(idle_stack)


def test_a_request_is_withdrawn_at_the_timeout_or_a_signal(idle_stack, file_runs, start_cli):
    file_runs(idle_stack, [{"id": "job"}])
    done = idle_stack.cli("snapshot", "job", "--timeout", "0.1s")
    assert done.returncode == 1 and "No request is left" in done.stderr
    assert not waiting_commands(idle_stack)

    command = start_cli(idle_stack, "abort", "job")
    wait_for(lambda: waiting_commands(idle_stack))
    command.send_signal(signal.SIGTERM)
    assert "No request is left" in command.communicate(timeout=PATIENCE)[1]
    assert command.returncode == 1 and not waiting_commands(idle_stack)


def test_a_request_that_cannot_be_called_back_is_owned_up_to(idle_stack, file_runs, start_cli):
    file_runs(idle_stack, [{"id": "job"}] * 2)
    command = start_cli(idle_stack, "abort", "job", "--json")
    # Redis hands the first command to the waiting listener even of a process that is frozen.
    wait_for(lambda: idle_stack.client.lpop(idle_stack.keys("bell", "other")))
    command.send_signal(signal.SIGTERM)
    outcomes = json.loads(command.communicate(timeout=PATIENCE)[0])
    assert [each["mayFollow"] for each in outcomes] == [True, False]
    assert "may still happen" in outcomes[0]["summary"]
    assert not waiting_commands(idle_stack)


def test_a_run_that_ends_first_is_told_apart(stack, file_runs, start_cli):
    file_runs(stack, [{"id": "job"}])
    command = start_cli(stack, "abort", "job")
    wait_for(lambda: waiting_commands(stack))
    last_beat = {"v": 1, "holder": "other", "number": 2, "after": 1, "items": [["close", "1"]]}
    stack.client.eval(BEAT.source, 1, stack.keys.meta, json.dumps(last_beat))
    assert "It ended by itself first" in command.communicate(timeout=PATIENCE)[1]
    assert command.returncode == 1 and not waiting_commands(stack)


def test_losing_redis_while_waiting_leaves_a_warning(private_stack, file_runs, start_cli):
    file_runs(private_stack, [{"id": "job"}])
    command = start_cli(private_stack, "abort", "job")
    wait_for(lambda: waiting_commands(private_stack))
    private_stack.redis.kill()
    complaint = command.communicate(timeout=PATIENCE)[1]
    assert command.returncode == 1 and "Traceback" not in complaint
    assert "may still get the abort request" in complaint
