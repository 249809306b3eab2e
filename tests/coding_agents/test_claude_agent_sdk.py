"""`instrument("claude-agent-sdk")`, with the real package and the program that it brings."""

import json
from pathlib import Path

import pytest

from coding_agents.model_server import Reply, shell
from integrations.staging import PYTHON
from support.stack import COMMAND

PROGRAM = Path(__file__).with_name("with_claude_agent_sdk.py")
DONE = Reply("All done.")


@pytest.fixture
def outcome(launch):
    def outcome(way, *replies):
        ran = launch([PYTHON, PROGRAM, way], *replies)
        assert (ran.status, ran.left) == (0, []), ran.err
        assert "instrument()" not in ran.err
        return json.loads(ran.out), ran

    return outcome


@pytest.mark.parametrize(
    ("way", "reply", "reason", "step"),
    [
        ("query", shell("sleep 600"), "no_progress", "tool Bash"),
        ("query", Reply("Well", stalls=True), "no_progress", "model claude-sonnet-4-5"),
        ("query", shell("echo same"), "repetition", None),
        ("budget", shell("sleep 0.3; echo $RANDOM"), "budget_exhausted", None),
    ],
)
def test_a_stall_aborts_the_session_and_ends_the_child(stack, outcome, way, reply, reason, step):
    (_, found_reason, found_step), _ = outcome(way, reply)
    assert (found_reason, step and found_step) == (reason, step)
    stack.alerts.wait("session_aborted", reason=reason)
    assert stack.alerts.of("abort_failed") == []
    assert "Be tidy" not in json.dumps(stack.snapshot())


def test_healthy_work_is_paid_for_and_left_alone(stack, outcome):
    spent, _ = outcome("query", shell("echo a"), Reply("a b c d e f g h i j", gap=0.4))
    assert (spent[0], float(spent[1]), stack.alerts.events) == (2200, 0.009, [])


def test_a_stalled_child_is_resumed_and_the_caller_sees_one_result(stack, outcome):
    found, ran = outcome("recover", shell("mktemp ran.XXX; sleep 600"), DONE)
    assert (found, len(list(ran.work.glob("ran.*")))) == (["All done. "], 1)
    assert stack.alerts.types() == ["deadlock_detected", "step_recovered"]
    history = json.dumps(ran.model.requests[-1])
    assert (history.count("Tidy the shed."), "call is unknown" in history) == (1, True)


def test_the_stall_after_the_last_recovery_aborts(outcome):
    found, ran = outcome("recover", Reply("Well", stalls=True))
    assert (found[1], len(ran.model.requests)) == ("no_progress", 2)


def test_a_resumed_client_keeps_its_tools_and_takes_another_turn(outcome):
    replies = shell("sleep 600"), Reply(calls=[("mcp__own__build", {})]), DONE
    found, ran = outcome("recover_client", *replies)
    assert (found, len(ran.model.requests)) == (None, 4)
    assert '"built' in json.dumps(ran.model.requests[2]["messages"][-1])


def test_a_child_that_cannot_be_resumed_ends_with_the_step_around_it(stack, outcome):
    assert outcome("recover_own_step", shell("sleep 600"))[0] == "tool Bash"
    assert stack.alerts.types() == ["deadlock_detected", "step_recovered"]


def test_a_slow_reader_is_not_a_stalled_model(stack, outcome):
    many = Reply(" ".join(map(str, range(400))))
    assert (outcome("slow_reader", many)[0], stack.alerts.events) == (None, [])


def test_each_turn_of_a_shared_client_belongs_to_the_session_that_asks(outcome):
    found, _ = outcome("shared_client", DONE, shell("sleep 600"))
    assert found == ["second", "no_progress", "tool Bash"]


def test_a_permission_is_a_wait_and_a_tool_may_report_progress(stack, outcome):
    found, ran = outcome("slow_person_and_busy_tool", Reply(calls=[("mcp__own__build", {})]), DONE)
    assert (found, stack.alerts.events) == (None, [])
    assert '"built' in json.dumps(ran.model.requests[-1]["messages"][-1])


def test_an_unmodified_program_is_watched_under_run(stack, launch):
    source = (
        "import asyncio, claude_agent_sdk as sdk\n"
        "async def main():\n"
        "    options = sdk.ClaudeAgentOptions(model='claude-sonnet-4-5', allowed_tools=['Bash'])\n"
        "    print('asking now')\n"
        "    async for _ in sdk.query(prompt='Tidy the shed.', options=options): pass\n"
        "asyncio.run(main())\n"
    )
    under = [*COMMAND, "run", "--instrument", "--tool", "3s", "--"]
    ran = launch([*under, PYTHON, "-c", source], shell("sleep 600"))
    assert (ran.status, ran.left) == (124, []), ran.err
    assert stack.snapshot(stagnantStep="tool Bash")["lastOutput"] == ["asking now"]
