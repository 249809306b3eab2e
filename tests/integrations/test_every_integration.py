"""The same cases through every integration: sync and async, streaming or not."""

import json
from decimal import Decimal

import pytest

from integrations.staging import ASYNC_TOOL_LINE, MODEL, SLOW_TEXT, SYNC_TOOL_LINE

FOUR_WAYS = ["sync", "async", "sync-stream", "async-stream"]
WAYS = {
    "openai": [f"{api}-{way}" for api in ("chat", "responses") for way in FOUR_WAYS],
    "anthropic": FOUR_WAYS,
    "langchain": [*FOUR_WAYS, "claude-async-stream"],
    "openai_agents": ["sync", "async", "async-stream", "chat-async-stream"],
    "pydantic_ai": FOUR_WAYS,
}
CLIENTS = "openai", "anthropic"

ALL = [(program, way) for program, ways in WAYS.items() for way in ways]
every_way = pytest.mark.parametrize(("program", "way"), ALL)
streaming = pytest.mark.parametrize(("program", "way"), [e for e in ALL if "stream" in e[1]])
hung_tools = pytest.mark.parametrize(
    ("case", "tool", "line"),
    [
        ("hung_async_tool", "hang_async", ASYNC_TOOL_LINE),
        ("hung_sync_tool", "hang_sync", SYNC_TOOL_LINE),
        ("parallel_tools", "hang_sync", SYNC_TOOL_LINE),
    ],
    ids=["async", "sync", "beside_a_busy_one"],
)


@every_way
@pytest.mark.parametrize("case", ["silent", "pings"])
def test_a_silent_model_is_found_and_disconnected(outcome, program, way, case):
    found = outcome(program, way, case)
    found.assert_freed(MODEL)
    assert [each["stream"] for each in found.requests] == ["stream" in way]
    assert found.stuck_at.startswith(f"with_{program}.py:")
    alert = next(each for each in found.events if each["type"] == "deadlock_detected")
    assert (alert["model"], str(alert["peer"]).partition(":")[0]) == ("test-model", "127.0.0.1")


@streaming
def test_empty_and_blank_deltas_are_not_progress(outcome, program, way):
    outcome(program, way, "empty").assert_freed(MODEL)


@streaming
@pytest.mark.parametrize("case", ["slow_text", "slow_reasoning", "slow_arguments"])
def test_a_slow_stream_outlasts_the_idle_limit(outcome, program, way, case):
    outcome(program, way, case).assert_healthy(SLOW_TEXT if case == "slow_text" else "done")


@every_way
@hung_tools
def test_a_hung_tool_is_named_and_freed(outcome, program, way, case, tool, line):
    found = outcome(program, way, case)
    if program in CLIENTS:  # The loop is hand-written, so its tools are not steps.
        assert (found.reason, found.types) == (
            "no_progress",
            ["deadlock_detected", "session_aborted"],
        )
        assert tool in found.snapshot["notes"]["tools_requested"]
    else:
        found.assert_freed(f"tool {tool}")
    assert found.stuck_at == line


@every_way
def test_a_tool_loop_is_found_though_its_call_ids_differ(outcome, program, way):
    found = outcome(program, way, "tool_loop")
    found.assert_loop_ended()
    assert len(found.requests) >= 5


@every_way
def test_waiting_for_a_person_is_neither_a_stall_nor_a_failure(outcome, program, way):
    outcome(program, way, "human").assert_healthy()


@every_way
def test_each_call_is_one_step_and_is_charged_once(outcome, program, way):
    found = outcome(program, way, "one_tool")
    found.assert_healthy()
    assert found.steps == {
        "langchain": [MODEL, "node model", "tool lookup", "node tools", MODEL, "node model"],
        **{each: [MODEL, MODEL] for each in CLIENTS},
    }.get(program, [MODEL, "tool lookup", MODEL])
    assert found.tokens == [200, 20]
    assert Decimal(found.usd) == Decimal("0.0009")


@every_way
def test_requests_are_the_same_as_in_a_session_that_is_not_instrumented(outcome, program, way):
    watched, untouched = (outcome(program, way, each) for each in ("one_tool", "untouched"))
    untouched.assert_healthy()
    assert (untouched.steps, untouched.tokens) == ([], [0, 0])
    first = [json.dumps(each.requests[0]["body"]) for each in (watched, untouched)]
    assert first[0].replace(watched.id, "") == first[1].replace(untouched.id, "")


@every_way
def test_unknown_usage_is_estimated(outcome, staged, program, way):
    found = outcome(program, way, "no_usage")
    found.assert_healthy()
    prompt, completion = found.tokens
    assert prompt >= len("private-prompt play:no_usage:") / 4
    assert completion == 1
    assert any("reported no usage" in each for each in staged(program)["blind_spots"])


@every_way
def test_usage_past_the_budget_aborts(outcome, program, way):
    found = outcome(program, way, "over_budget")
    assert (found.reason, found.types[-1]) == ("budget_exhausted", "session_aborted")
    assert found.tokens == [100, 10]


@every_way
def test_a_client_may_wait_as_long_as_the_server_asks(outcome, program, way):
    found = outcome(program, way, "retry")
    found.assert_healthy()
    assert (len(found.requests), found.steps.count(MODEL), found.tokens) == (2, 1, [100, 10])


@pytest.mark.parametrize("program", [*WAYS, "mcp", "mixed"])
def test_nothing_else_is_said(staged, program):
    expected = "reported no usage", "has no price"
    said = [*staged(program)["noise"], *staged(program)["blind_spots"]]
    unexpected = [each for each in said if not any(words in each for words in expected)]
    assert not unexpected, "\n".join(unexpected)
