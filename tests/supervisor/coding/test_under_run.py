"""`run --instrument` around a program that replays recorded lines."""

import json
import os
import shlex
import signal
import sys
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from support.schemas import strict
from support.stack import COMMAND
from support.waiting import PATIENCE, wait_for

REPLAY = Path(__file__).with_name("replay.py")
CLAUDE = sys.executable, "claude", "-p", "Tidy the shed.", "--output-format", "stream-json"
# The same command, with less patience for an agent that does not exit.
HASTY = (
    "from session_watchdog.supervisor.coding import supervision\n"
    "supervision.EXIT_GRACE_SECONDS = 0.5\n"
    "import session_watchdog.__main__"
)


@pytest.fixture
def under():
    return lambda *flags: [sys.executable, "-c", HASTY, *COMMAND[3:], "run", *flags, "--"]


@pytest.fixture
def begin(stack, start, tmp_path):
    (tmp_path / "claude").symlink_to(REPLAY)

    def begin(flags, *scenes, resumed=(), command=CLAUDE):
        env = {"SCENES": json.dumps(scenes), "RESUMED": json.dumps(resumed)}
        return start(*command, flags=flags.split(), env=env, cwd=tmp_path)

    return begin


@pytest.fixture
def run(stack, begin, tmp_path):
    def run(*arguments, **options):
        process = begin(*arguments, **options)
        out, err = process.communicate(timeout=PATIENCE)
        stack.watched_for(0.1)
        calls = [json.loads(each) for each in (tmp_path / "calls").read_text().splitlines()]
        return SimpleNamespace(status=process.returncode, out=out, err=err.decode(), calls=calls)

    return run


def test_heartbeats_do_not_hide_a_hung_tool_and_the_snapshot_has_no_prompt(stack, run):
    beat = "while True: print(json.dumps({'type': 'keep_alive'})); time.sleep(0.01)"
    ran = run("--instrument --tool 0.5", "claude-hung-tool", beat)
    assert ran.status == 124
    assert "no_progress in tool Bash" in ran.err
    snapshot = stack.snapshot(stagnantStep="tool Bash")
    assert [(e["name"], e["stalled"]) for e in snapshot["openSteps"]] == [("tool Bash", True)]
    assert {"[assistant tool_use Bash]", "[keep_alive]"} <= set(snapshot["lastOutput"])
    strict("snapshot").validate(snapshot)
    assert "shed" not in json.dumps(snapshot)
    assert "sleep 600" not in json.dumps(snapshot)


@pytest.mark.parametrize(("is_error", "status"), [(False, 0), (True, 1)])
def test_an_agent_that_stays_after_its_result_is_stopped(stack, run, is_error, status):
    result = f"print(json.dumps({{'type': 'result', 'is_error': {is_error}}}))"
    assert run("--instrument", "claude-stalled-reply", result, "hang").status == status
    assert stack.alerts.types(reason="exit_timeout") == ["deadlock_detected", "session_aborted"]
    strict("event").validate(stack.alerts.wait("deadlock_detected"))
    strict("snapshot").validate(stack.snapshot())


@pytest.mark.parametrize(
    "agent", ["'{0}' claude", "'{0}' claude > log; cat log"], ids=["agent", "its log"]
)
def test_a_script_may_go_on_after_the_result(stack, run, agent):
    script = f"{agent.format(sys.executable)}; sleep 1.5; exit 3"
    ran = run("--instrument", "claude-work", command=("sh", "-c", script))
    assert (ran.status, stack.alerts.events) == (3, [])


def test_strange_lines_pass_unchanged_in_bounded_memory_and_abort_nothing(stack, begin):
    strange = (
        "write = sys.stdout.buffer.write\n"
        "write(b'\\xff no JSON\\n[1]\\n{\"type\": 7}\\n{\"a\":' + b'[' * 100000 + b'\\n')\n"
        'write(b\'{"type": "user", "x": "\')\n'
        "for _ in range(100): write(b'x' * 2**20); time.sleep(0.02)\n"
        "write(b'\"}\\nEND\\n'); time.sleep(2); input()"
    )
    process = begin("--instrument --tool 1.5", "claude-hung-tool", strange)
    lines = [*takewhile(b"END\n".__ne__, process.stdout)]
    assert lines[-5:-2] == [b"\xff no JSON\n", b"[1]\n", b'{"type": 7}\n']
    assert len(lines[-1]) == 100 * 2**20 + len('{"type": "user", "x": ""}\n')
    assert psutil.Process(process.pid).memory_info().rss < 150 * 2**20
    process.communicate(b"\n", timeout=PATIENCE)
    assert (process.returncode, stack.alerts.events) == (0, [])


def test_a_bill_counts_even_if_it_is_read_after_the_agent_has_ended(stack, begin, tmp_path):
    # More than our pipe holds, so the agent's lines wait behind it.
    filler = "print('x' * 70_000); time.sleep(0.2)"
    process = begin("--instrument --no-pty --budget-tokens 2000", filler, "codex-work")
    children = psutil.Process(process.pid).children
    wait_for(lambda: (tmp_path / "calls").exists() and not children())
    process.communicate(timeout=PATIENCE)
    assert process.returncode == 124
    assert stack.snapshot(reason="budget_exhausted")["budget"]["tokens"] == 2200


def test_lines_that_a_slow_reader_gets_after_the_session_has_ended_pass_on(stack, begin, tmp_path):
    filler = "print('x' * 70_000); input()"
    process = begin("--instrument --no-pty", filler, "codex-work")
    wait_for(stack.live_sessions)
    process.stdin.write(b"\n")
    process.stdin.flush()
    wait_for(lambda: not stack.live_sessions())
    out, _ = process.communicate(timeout=PATIENCE)
    assert (process.returncode, b"turn.completed" in out) == (0, True)


def test_a_slow_reader_does_not_use_up_the_wait_before_a_retry(stack, begin):
    retry = "print(json.dumps({'type': 'system', 'subtype': 'api_retry'})); input()"
    scenes = "claude-stalled-reply", retry, "print('x' * 500_000)", "claude-work"
    process = begin("--instrument --first-token 1.5", *scenes)
    wait_for(lambda: b"api_retry" in process.stdout.readline())
    process.stdin.write(b"\n")
    process.stdin.flush()
    stack.watched_for(2.5)
    process.communicate(timeout=PATIENCE)
    assert (process.returncode, stack.alerts.events) == (0, [])


def test_a_stalled_agent_is_resumed_on_a_new_line(stack, run):
    scenes = "claude-hung-tool", "print('half a line', end='')", "hang"
    ran = run("--instrument --tool 0.5 --recover 2", *scenes, resumed=["claude-work"])
    assert (ran.status, stack.alerts.types()) == (0, ["deadlock_detected", "step_recovered"])
    message, *rest = ran.calls[1]
    session = json.loads(ran.out.splitlines()[0])["session_id"]
    assert rest == ["-p", "--output-format", "stream-json", "--resume", session]
    assert "'Bash' stalled" in message
    assert b"half a line\n{" in ran.out


def test_an_agent_that_will_not_stop_is_not_resumed_beside_itself(stack, begin, tmp_path):
    deaf = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    process = begin("--instrument --tool 0.5 --recover 1", deaf, "claude-hung-tool", "hang")
    wait_for(lambda: b"Stopping the command" in process.stderr.readline())
    os.kill(psutil.Process(process.pid).children()[0].pid, signal.SIGKILL)
    assert process.wait(PATIENCE) == 124
    stack.alerts.wait("session_aborted", reason="no_progress")
    assert len((tmp_path / "calls").read_text().splitlines()) == 1


def test_a_loop_is_not_resumed(stack, run):
    loop = "lines = path.with_name('claude-loop.jsonl').read_text().splitlines()[:-2]"
    play = "for each in lines: print(json.dumps(json.loads(each)[1]))"
    ran = run("--instrument --max-repeats 5 --recover 1", loop, play, "hang")
    assert (ran.status, len(ran.calls)) == (124, 1)
    stack.alerts.wait("session_aborted", reason="repetition")


def harness(*lines):
    """A script whose own command line has the agent's name, as `make claude` does."""
    start = f"import socket, subprocess, sys, time; agent = {[*CLAUDE]}"
    return sys.executable, "-c", "\n".join([start, *lines]), "claude"


PRINT_LOG = "import json; sys.argv = ['x']; __file__ = 'claude'; exec(open('claude').read())"


@pytest.mark.parametrize(
    "lines",
    [
        (
            "subprocess.run([sys.executable, '-c', 'sum(range(10**7))'])",  # A real one's cost.
            "print(subprocess.run(agent, capture_output=True, text=True).stdout, end='')",
        ),
        ("connection = socket.socketpair()", PRINT_LOG),
        (PRINT_LOG, 'print(\'{"level": "info"}\')'),
    ],
    ids=["it ran the agent", "it relays", "it logs"],
)
def test_a_program_that_only_passed_the_lines_on_may_go_on(stack, run, lines):
    command = harness(*lines, "time.sleep(2); sys.exit(3)")[:-1]
    ran = run("--instrument", "claude-work", command=command)
    assert (ran.status, stack.alerts.events) == (3, [])


def test_an_agent_under_another_name_that_stays_is_stopped_too(stack, run):
    ran = run("--instrument", "claude-work", "hang", command=harness(PRINT_LOG)[:-1])
    assert (ran.status, "exit_timeout" in ran.err) == (0, True)


@pytest.mark.parametrize("rest", ["", "> log; cat log"], ids=["agent", "its log"])
def test_a_target_with_the_agents_name_is_not_the_agent(stack, run, tmp_path, rest):
    (make := tmp_path / "make").symlink_to("/bin/sh")
    (tmp_path / "target").mkdir()
    (tmp_path / "target/claude").write_text(f"{shlex.join(CLAUDE)} {rest}; sleep 1.5; exit 3")
    ran = run(
        "--instrument",
        "sum(range(10**7))",
        "claude-work",
        "time.sleep(0.2)",
        command=(make, "target/claude"),
    )
    assert (ran.status, stack.alerts.events) == (3, [])


def test_a_script_that_is_told_the_agents_name_is_not_run_again(run):
    command = harness("subprocess.run(agent)")
    ran = run("--instrument --tool 0.5 --recover 1", "claude-hung-tool", "hang", command=command)
    assert (ran.status, len(ran.calls)) == (124, 1)
    assert "cannot resume an agent that a script" in ran.err


def test_json_on_the_other_stream_neither_ends_a_step_nor_hides_its_stall(stack, run):
    logs = '{"type": "result", "is_error": false}\n{"type": "user"}\n{"level": info}'
    noise = f"while True: print({logs!r}, file=sys.stderr); time.sleep(0.1)"
    ran = run("--instrument --tool 1", "claude-hung-tool", "time.sleep(0.2)", noise)
    assert (ran.status, "no_progress in tool Bash" in ran.err) == (124, True)


def test_a_log_with_a_line_like_an_agents_first_is_progress(stack, start):
    first = json.dumps({"type": "init", "session_id": "s1", "model": "resnet"})
    script = f"echo '{first}'; for n in $(seq 20); do echo '{{\"loss\": 1}}'; sleep 0.1; done"
    process = start("sh", "-c", script, flags=("--instrument", "--first-token", "1"))
    assert (process.wait(PATIENCE), stack.alerts.events) == (0, [])


def test_broken_json_of_another_program_does_not_hide_a_stall(run):
    noise = "while True: print('{\"level\": info}'); time.sleep(0.1)"
    ran = run("--instrument --tool 0.5", "claude-hung-tool", noise)
    assert (ran.status, "no_progress in tool Bash" in ran.err) == (124, True)


def test_an_agent_that_a_script_resumes_at_once_has_no_old_tool_open(stack, run):
    log = "path.with_name('claude-hung-tool.jsonl').read_text()"
    resumed = f"print(json.dumps(json.loads({log}.splitlines()[0])[1]))", "time.sleep(2.5)"
    command = harness("subprocess.run(agent); subprocess.run([*agent, '--resume'])")
    scenes = "claude-hung-tool", "time.sleep(0.2)"
    ran = run("--instrument --tool 2", *scenes, resumed=resumed, command=command)
    assert (ran.status, stack.alerts.events) == (0, [])


def test_an_agent_that_stalls_before_its_first_line_has_no_prompt_in_the_snapshot(stack, run):
    script = f"{shlex.join(CLAUDE)}; true"
    assert run("--idle 1", "hang", command=("sh", "-c", script)).status == 124
    assert "shed" not in json.dumps(stack.snapshot())


def test_an_agent_whose_reader_has_gone_is_not_resumed(stack, begin, tmp_path):
    deaf = "input(); print(); time.sleep(600)"
    process = begin("--instrument --idle 2 --recover 1", "claude-hung-tool", deaf)
    wait_for(lambda: b"tool_progress" in process.stdout.readline())
    process.stdout.close()
    process.stdin.write(b"\n")
    process.stdin.flush()
    assert process.wait(PATIENCE) == 124
    assert len((tmp_path / "calls").read_text().splitlines()) == 1
