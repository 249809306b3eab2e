"""`session-watchdog run --instrument`."""

import signal
import subprocess
import sys
import venv

import pytest

from integrations import staging
from integrations.staging import MODEL, PATIENCE, PROGRAMS, SLOW_TEXT, place
from support.stack import COMMAND
from support.waiting import wait_for

READS = place("unmodified/client.py", "It reads here", "<genexpr>")


@pytest.fixture
def run(stack, model):
    def run(flags, path, *arguments, **options):
        under = [*COMMAND, "run", "--instrument", *flags.split(), "--"]
        process = staging.start(stack, model, PROGRAMS / path, *arguments, under=under, **options)
        process.popen.wait(PATIENCE)
        stack.watched_for(0.2)
        return process

    return run


def the_verdict(stack):
    (verdict,) = stack.alerts.of("deadlock_detected")
    stack.alerts.wait("session_aborted", incidentId=verdict["incidentId"])
    return verdict["reason"], verdict["stagnantStep"], verdict["stuckAt"]


def test_a_hung_tool_is_named_and_the_program_cleans_up(stack, run):
    process = run("--tool 1h --tool fetch=1", "unmodified/graph.py", "inf")
    line = place("unmodified/graph.py", "It hangs here", "fetch")
    assert the_verdict(stack) == ("no_progress", "tool fetch", line)
    assert process.popen.returncode == 124
    assert "cleaned up" in process.log
    assert line in process.log


@pytest.mark.parametrize(("recover", "status", "saved"), [(2, 0, 2), (1, 124, 1)])
def test_a_program_goes_on_after_as_many_stalls_as_it_may(stack, run, recover, status, saved):
    process = run(f"--tool 1 --recover {recover}", "unmodified/two_hangs.py")
    assert process.popen.returncode == status, process.log
    assert len(stack.alerts.of("step_recovered", stagnantStep="tool nap")) == saved
    assert process.log.count("outcome is unknown") == saved
    assert "woke" not in process.log


def test_a_tool_loop_is_ended(stack, run):
    process = run("--max-repeats 5", "unmodified/graph.py", "0.05")
    assert the_verdict(stack)[0] == "repetition"
    assert process.popen.returncode == 124


def test_a_budget_ends_a_program(stack, run):
    process = run("--budget-tokens 1", "unmodified/client.py", "play:slow_text:run.budget")
    assert process.popen.returncode == 124
    stack.alerts.wait("session_aborted", reason="budget_exhausted")


@pytest.mark.parametrize("quirk", ["quiet", "noisy"])
def test_empty_deltas_are_found_whatever_the_program_prints(stack, run, quirk):
    process = run("--idle 3", "unmodified/client.py", f"play:empty:run.{quirk}", quirk)
    assert the_verdict(stack) == ("no_progress", MODEL, READS)
    assert process.popen.returncode == 124


def test_tokens_are_progress_for_a_program_that_prints_nothing(stack, run):
    process = run("--idle 3", "unmodified/client.py", "play:slow_text:run.slow")
    assert (process.popen.returncode, stack.alerts.events) == (0, []), process.log
    assert SLOW_TEXT in process.log


def test_a_wait_for_a_person_is_excused_until_it_is_over(stack, run):
    process = run("--idle 2", "unmodified/approval.py")
    assert "{'answer': 'yes'}" in process.log
    line = place("unmodified/approval.py", "It hangs here", "<module>")
    assert (process.popen.returncode, the_verdict(stack)[2]) == (124, line)


def test_a_program_that_swallows_its_abort_is_stopped(stack, run):
    flags = "--token-gap 1 --kill-after 1"
    process = run(flags, "unmodified/client.py", "play:silent:run.stubborn", "stubborn", "noisy")
    assert process.popen.returncode == 124
    assert "outlives its abort" in process.log


def test_a_programs_own_sessions_are_aborted_alone(stack, run, tmp_path):
    path = tmp_path / "own.py"
    path.write_text(
        "from agents_sdk import SessionAborted, Watchdog\n"
        "from langchain_core.tools import tool\n"
        "import time\n"
        "try:\n"
        "    with Watchdog().session('own'):\n"
        "        tool('nap', description='Naps.')(lambda query: time.sleep(600)).invoke('')\n"
        "except SessionAborted as error:\n"
        "    print('gave up on', error.step)\n"
    )
    process = run("--tool 1", path)
    assert (process.popen.returncode, process.log) == (0, "gave up on tool nap\n")
    assert {each["sessionId"] for each in stack.alerts.events} == {"own"}


@pytest.mark.parametrize(
    ("ending", "status", "reasons"),
    [
        ("os.kill(os.getppid(), signal.SIGTERM)", -signal.SIGTERM, []),
        ("os._exit(0)", 0, []),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, ["process_silent"]),
    ],
    ids=["stopped_by_its_operator", "without_clean_up", "crashed"],
)
def test_a_programs_end_is_reported_as_it_is_without_the_flag(
    stack, model, tmp_path, ending, status, reasons
):
    path = tmp_path / "ends.py"
    path.write_text(
        "import os, signal, sys, time\n"
        "from langchain_core.tools import tool\n"
        "tool('look', description='Looks.')(lambda query: query).invoke('')\n"
        "sys.stdin.read()\n"
        f"{ending}\n"
        "time.sleep(600)\n"
    )
    under = [*COMMAND, "run", "--instrument", "--"]
    process = staging.start(stack, model, path, under=under, stdin=subprocess.PIPE)
    wait_for(lambda: len(stack.live_sessions()) == 2, lambda: process.log, PATIENCE)
    process.popen.stdin.close()
    assert process.popen.wait(PATIENCE) == status
    wait_for(lambda: len(stack.live_sessions()) == len(reasons))
    wait_for(lambda: len(stack.alerts.of("deadlock_detected")) >= len(reasons))
    stack.watched_for(0.2)
    assert [each["reason"] for each in stack.alerts.of("deadlock_detected")] == reasons


def test_a_python_without_the_sdk_borrows_it_and_keeps_its_own_start_up(stack, run, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    (packages,) = (tmp_path / "bare").glob("lib/*/site-packages")
    for each in staging.PYTHON.parents[1].glob("lib/*/site-packages/*"):
        if each.suffix != ".pth" and not each.name.startswith(("redis", "session_watchdog")):
            (packages / each.name).symlink_to(each)
    (tmp_path / "sitecustomize.py").write_text("print('its own start-up')")
    process = run(
        "--first-token 1",
        "unmodified/client.py",
        "play:no_answer:run.bare",
        python=tmp_path / "bare/bin/python",
        env={"PYTHONPATH": str(tmp_path)},
    )
    assert the_verdict(stack)[:2] == ("no_progress", MODEL)
    assert process.popen.returncode == 124
    assert "its own start-up" in process.log


@pytest.mark.parametrize(
    ("library", "function"),
    [("anthropic", "Anthropic.request"), ("pydantic_ai", "DeferredToolRequests.__init__")],
)
def test_the_library_that_is_imported_first_is_wrapped(run, tmp_path, library, function):
    path = tmp_path / "first.py"
    path.write_text(f"import {library}\nprint({library}.{function}.__code__.co_filename)")
    assert "agents_sdk/integrations/" in run("", path).log


@pytest.mark.parametrize(("flags", "limit"), [("", 605), ("--idle 300", 300)])
def test_a_model_call_gets_its_clients_timeout_unless_idle_is_given(run, tmp_path, flags, limit):
    path = tmp_path / "limit.py"
    path.write_text(
        "import openai\n"
        "from agents_sdk._keeper.supervised import _excuses\n"
        "from agents_sdk._model.run import current\n"
        "def tell(request):\n"
        "    call = current.get()\n"
        "    print(call.idle, *(round(each - call.last) for each in _excuses(call.run)))\n"
        "http = openai.DefaultHttpxClient(event_hooks={'request': [tell]})\n"
        "openai.OpenAI(http_client=http).responses.create(model='m', input='play:plain:limit')\n"
    )
    assert run(flags, path).log.split() == [f"{limit:.1f}", str(limit)]


def test_a_python_that_imports_no_framework_is_left_alone(idle_stack):
    script = "import sys; print('agents_sdk' in sys.modules); sys.exit(3)"
    done = idle_stack.cli("run", "--instrument", "--", sys.executable, "-c", script)
    assert (done.returncode, done.stdout) == (3, "False\n")


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--tool 5", "need --instrument"), ("--instrument --tool search", "'search'")],
)
def test_a_bad_limit_is_refused(flags, words):
    command = [*COMMAND, "run", *flags.split(), "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert words in done.stderr
