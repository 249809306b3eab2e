"""The cases that every integration must pass, through each of these."""

from decimal import Decimal

import pytest

from integrations import test_every_integration as common
from integrations.staging import MODEL
from integrations.test_every_integration import hung_tools
from integrations.test_output import assert_loop_freed

CLIENTS = {
    "bedrock": ["converse", "converse-stream", "invoke", "invoke-stream"],
    "google_genai": [*common.FOUR_WAYS, "httpx-async-stream"],
    "litellm": [
        *(f"router-{each}" for each in common.FOUR_WAYS),
        "openai-sync-stream",
        "openai-async",
    ],
}
FRAMEWORKS = {
    "crewai": ["sync", "sync-stream", "async"],
    "google_adk": ["async", "async-stream", "litellm-async-stream"],
    "smolagents": ["sync", "sync-stream"],
}

ALL = [(program, way) for program, ways in (CLIENTS | FRAMEWORKS).items() for way in ways]
every_way = pytest.mark.parametrize(("program", "way"), ALL)
streaming = pytest.mark.parametrize(("program", "way"), [e for e in ALL if "stream" in e[1]])


@every_way
@pytest.mark.parametrize(
    "check",
    [
        common.test_a_tool_loop_is_found_though_its_call_ids_differ,
        common.test_waiting_for_a_person_is_neither_a_stall_nor_a_failure,
        common.test_requests_are_the_same_as_in_a_session_that_is_not_instrumented,
        common.test_usage_past_the_budget_aborts,
    ],
)
def test_as_the_others_do(outcome, program, way, check):
    check(outcome, program, way)


@every_way
@pytest.mark.parametrize("case", ["silent", "pings"])
def test_a_silent_model_is_found_and_disconnected(outcome, program, way, case):
    if (way, case) == ("invoke", "pings"):  # The call has returned, and its body is the user's.
        assert outcome(program, way, case).types == ["deadlock_detected", "session_aborted"]
    else:
        common.test_a_silent_model_is_found_and_disconnected(outcome, program, way, case)


@streaming
def test_only_content_is_progress(outcome, program, way):
    common.test_empty_and_blank_deltas_are_not_progress(outcome, program, way)
    for case in "slow_text", "slow_reasoning", "slow_arguments":
        common.test_a_slow_stream_outlasts_the_idle_limit(outcome, program, way, case)


@streaming
@pytest.mark.parametrize("case", ["loop_text", "loop_reasoning", "loop_arguments"])
def test_a_model_that_repeats_itself_is_found_and_disconnected(outcome, program, way, case):
    assert_loop_freed(outcome(program, way, case))


# smolagents itself fails on a whole reply that has no usage.
@pytest.mark.parametrize(("program", "way"), [e for e in ALL if e != ("smolagents", "sync")])
def test_unknown_usage_is_estimated(outcome, staged, program, way):
    found = outcome(program, way, "no_usage")
    found.assert_healthy()
    assert found.tokens[0] >= len("private-prompt play:no_usage:") / 4
    assert any("reported no usage" in each for each in staged(program)["blind_spots"])


@every_way
@hung_tools
def test_a_hung_tool_is_named_and_freed(outcome, program, way, case, tool, line):
    found = outcome(program, way, case)
    if program in CLIENTS:
        assert found.types == ["deadlock_detected", "session_aborted"]
        assert tool in found.snapshot["notes"]["tools_requested"]
    else:
        found.assert_freed(f"tool {tool}")
    assert found.stuck_at == line


@every_way
def test_each_call_is_one_step_and_is_charged_once(outcome, program, way):
    found = outcome(program, way, "one_tool")
    found.assert_healthy()
    tools = ["tool lookup"] * (program in FRAMEWORKS)
    assert found.steps == [MODEL, *tools, MODEL, *["tool final_answer"] * (program == "smolagents")]
    assert (found.tokens, Decimal(found.usd)) == ([200, 20], Decimal("0.0009"))


@pytest.mark.parametrize(("program", "way"), [*ALL, ("litellm", "router-on-openai")])
def test_a_pause_before_a_retry_may_outlast_the_idle_limit(outcome, program, way):
    found = outcome(program, way, "retry")
    assert (found.error, found.types, found.result) == (None, [], "done")
    assert "retry" in found.steps
    assert (len(found.requests), found.tokens) == (2, [100, 10])


@pytest.mark.parametrize("program", CLIENTS | FRAMEWORKS)
def test_nothing_is_unseen(staged, program):
    expected = "reported no usage", "has no price"
    said = staged(program)["blind_spots"]
    assert [each for each in staged(program)["noise"] if "The callback" in each] == []
    assert [each for each in said if not any(words in each for words in expected)] == []
