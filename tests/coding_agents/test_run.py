"""The real programs under `session-watchdog run --instrument`."""

import json
import re
import shlex

import genai_prices
import pytest

from coding_agents.model_server import DELEGATE, SLOW_WORDS, Reply, shell
from coding_agents.programs import ASKING, COMMANDS, PROMPT, PROMPT_LINE, ROOT, UNSTREAMED
from support.servers import free_port
from support.stack import COMMAND

EACH = pytest.mark.parametrize("program", COMMANDS)
SHELLS = {"claude": "Bash", "codex": "command_execution", "gemini": "run_shell_command"}
DONE = Reply("All done.")


@pytest.fixture
def run(launch):
    def run(flags, command, *replies, **options):
        command = COMMANDS[command] if isinstance(command, str) else command
        under = [*COMMAND, "run", "--instrument", *flags.split(), "--"]
        return launch([*under, *command], *replies, **options)

    return run


def verdict(stack):
    (event,) = stack.alerts.of("deadlock_detected")
    stack.alerts.wait("session_aborted", incidentId=event["incidentId"])
    return event["reason"], event["stagnantStep"]


def assert_left_alone(stack, ran):
    assert (ran.status, stack.alerts.events) == (0, []), ran.err
    assert all(json.loads(each) for each in ran.out.splitlines())


# Gemini CLI ends such a loop by itself at the fifth call.
@pytest.mark.parametrize(("program", "most"), [("claude", 5), ("codex", 5), ("gemini", 2)])
def test_a_repeated_command_is_a_repetition(stack, run, program, most):
    ran = run(f"--max-repeats {most}", program, shell("sleep 0.3; echo same"))
    assert (ran.status, verdict(stack)[0], ran.left) == (124, "repetition", []), ran.err
    assert len(ran.model.requests) >= most


@EACH
def test_a_hung_command_is_named_and_gone(stack, run, program):
    ran = run("--tool 5s", program, shell("sleep 600"))
    assert (ran.status, ran.left) == (124, []), ran.err
    assert verdict(stack) == ("no_progress", f"tool {SHELLS[program]}")
    snapshot = stack.snapshot()
    assert "sleep 600" in [each["command"] for each in snapshot["children"]]
    assert SHELLS[program] in "".join(snapshot["lastOutput"])
    assert PROMPT not in json.dumps(snapshot)


@pytest.mark.parametrize("program", ["claude", "gemini"])
def test_a_reply_that_stops_after_a_word_is_a_stall(stack, run, program):
    ran = run("--token-gap 4s", program, Reply("Well", stalls=True))
    reason, step = verdict(stack)
    assert (ran.status, reason) == (124, "no_progress")
    assert step.startswith(f"model {program}")


@pytest.mark.parametrize("command", [*COMMANDS, UNSTREAMED], ids=[*COMMANDS, "unstreamed"])
def test_a_slow_reply_is_left_alone(stack, run, command):
    ran = run("--token-gap 4s --first-token 40s", command, Reply(SLOW_WORDS, gap=0.4))
    assert_left_alone(stack, ran)


@EACH
def test_the_pause_before_a_retry_is_a_wait(stack, run, program):
    # Gemini CLI chooses its own pause, of about 5 s, which then doubles.
    refusals = [Reply(retry_after=8)] * (2 if program == "gemini" else 1)
    assert_left_alone(stack, run("--first-token 5s", program, *refusals, DONE))


def test_a_permission_is_a_wait(stack, run):
    # Nobody answers, and the agent takes the end of its input for a refusal.
    person = f"echo {shlex.quote(PROMPT_LINE)}; until [ -s out ]; do sleep 0.1; done; sleep 8"
    script = f"({person}) | {shlex.join(ASKING)} | tee out"
    ran = run("--tool 3s", ["sh", "-c", script], shell("touch made"), DONE)
    assert_left_alone(stack, ran)
    assert "can_use_tool" in ran.out


def test_an_agent_that_stays_after_its_result_is_stopped_with_that_status(stack, run):
    hook = {"type": "command", "command": "sleep 600", "timeout": 600}
    settings = json.dumps({"hooks": {"SessionEnd": [{"hooks": [hook]}]}})
    patient = {"CLAUDE_CODE_SESSIONEND_HOOKS_TIMEOUT_MS": "600000"}
    ran = run("", [*COMMANDS["claude"], "--settings", settings], DONE, env=patient)
    assert (ran.status, verdict(stack)[0], ran.left) == (0, "exit_timeout", []), ran.err


def test_a_server_that_codex_leaves_running_is_no_hung_tool(stack, run):
    serve = Reply(calls=[("exec_command", {"cmd": "sleep 600", "yield_time_ms": 1500})])
    work = [shell(f"sleep 2; echo {each}") for each in range(3)]
    assert_left_alone(stack, run("--tool 6s", "codex", serve, *work, DONE))


def test_a_subagents_hung_tool_is_a_nested_step(stack, run):
    ran = run("--tool 4s", "claude", DELEGATE, subagent=[shell("sleep 600")])
    assert (ran.status, verdict(stack), ran.left) == (124, ("no_progress", "tool Bash"), [])
    steps = [(each["name"], each["depth"]) for each in stack.snapshot()["openSteps"]]
    assert steps == [("tool Agent", 0), ("subagent general-purpose", 1), ("tool Bash", 2)]


@EACH
def test_a_budget_stops_an_agent_that_never_ends(stack, run, program):
    replies = [shell(f"sleep 0.5; echo {each}") for each in range(40)]
    ran = run("--budget-tokens 3000", program, *replies)
    assert (ran.status, ran.left) == (124, []), ran.err
    stack.alerts.wait("session_aborted", reason="budget_exhausted")
    assert 3 <= len(ran.model.requests) < 10
    assert stack.snapshot()["stuckAt"] is None


@pytest.mark.parametrize(
    ("program", "model"), [("claude", None), ("codex", "gpt-5"), ("gemini", "gemini-2.5-pro")]
)
def test_each_reply_is_paid_for_once(stack, run, program, model):
    used = genai_prices.Usage(input_tokens=2000, output_tokens=200)
    cost = genai_prices.calc_price(used, model).total_price if model else "0.009"  # As it says.
    ran = run("--budget-tokens 2199 --budget-usd 1", program, shell("echo a"), DONE)
    budget = stack.snapshot()["budget"]
    assert (ran.status, budget["tokens"], float(budget["usd"])) == (124, 2200, float(cost))


@EACH
def test_a_stalled_agent_is_resumed_in_its_own_session(stack, run, program):
    ran = run("--tool 4s --recover 1", program, shell("mktemp ran.XXX; sleep 600"), DONE)
    assert (ran.status, ran.left) == (0, []), ran.err
    assert stack.alerts.types() == ["deadlock_detected", "step_recovered"]
    assert len(list(ran.work.glob("ran.*"))) == 1
    history = json.dumps(ran.model.requests[-1])
    assert history.count(PROMPT) == 1
    assert history.index("sleep 600") < history.index("last tool call is unknown")


@pytest.mark.parametrize("program", ["codex", "gemini"])
def test_an_agent_whose_model_stalls_is_resumed_with_its_past(stack, run, program):
    ran = run("--first-token 6s --recover 1", program, shell("seq 77 77"), Reply(stalls=True), DONE)
    assert (ran.status, stack.alerts.types()) == (0, ["deadlock_detected", "step_recovered"])
    history = json.dumps(ran.model.requests[-1])
    assert (history.count(PROMPT), "seq 77 77" in history) == (1, True)


def test_the_stall_after_the_last_recovery_aborts(stack, run):
    on_stdin = [each for each in COMMANDS["claude"] if each != PROMPT]
    ran = run("--token-gap 2s --recover 1", on_stdin, Reply("Well", stalls=True), input=PROMPT)
    assert (ran.status, len(ran.model.requests)) == (124, 2), ran.err
    assert stack.alerts.types() == [
        *("deadlock_detected", "step_recovered", "deadlock_detected", "session_aborted")
    ]
    assert json.dumps(ran.model.requests[-1]).count(PROMPT) == 1


def test_the_guides_ci_job_runs(launch, tmp_path):
    guide = (ROOT / "docs/guides/coding-agents.md").read_text()
    script = re.search(r"run: \|\n( +session-watchdog serve.*?)\n +- if", guide, re.S)[1]
    command = f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n'
    (tmp_path / "session-watchdog").write_text(command)
    (tmp_path / "session-watchdog").chmod(0o755)
    ports = {
        "SESSION_WATCHDOG_REDIS_URL": f"redis://127.0.0.1:{free_port()}",
        "SESSION_WATCHDOG_MQTT_URL": f"mqtt://127.0.0.1:{free_port()}",
    }
    script = script.replace("--embedded", f"--embedded --http {free_port()}")
    whole = f"PATH={tmp_path}:$PATH; trap 'kill $!; wait' EXIT\n{script}"
    ran = launch(["bash", "-ec", whole], shell("sleep 0.3; echo same"), env=ports)
    assert (ran.status, "Stopping the command: repetition" in ran.err) == (124, True), ran.err


def test_background_work_may_outlive_the_result_and_so_may_a_script(stack, run):
    background = Reply(calls=[("Bash", {"command": "sleep 12", "run_in_background": True})])
    script = f"{shlex.join(COMMANDS['claude'])}; sleep 12; touch tested"
    ran = run("--tool 4s", ["sh", "-c", script], background, DONE)
    assert_left_alone(stack, ran)
    assert (ran.work / "tested").exists()
