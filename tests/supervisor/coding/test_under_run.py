"""`run --instrument` around a program that replays recorded lines."""

import json
import os
import signal
import sys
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
        "for _ in range(100): write(b'x' * 2**20)\n"
        "write(b'\"}\\nEND\\n'); time.sleep(2); input()"
    )
    process = begin("--instrument --tool 1.5", "claude-hung-tool", strange)
    lines = list(iter(process.stdout.readline, b"END\n"))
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
