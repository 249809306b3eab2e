"""Work that is rightly quiet is not aborted, and a hang that looks like it still is."""

import pytest

from integrations.staging import ASYNC_TOOL_LINE, MODEL, SLOW_TEXT


@pytest.mark.parametrize(
    "case",
    [
        "with_openai",
        "with_anthropic",
        "with_langchain",
        "with_agents",
        "with_pydantic_ai",
        "in_a_child",
        "stream",
        "timeout_of_the_call",
        "second_attempt",
    ],
)
def test_with_no_limit_set_a_model_call_gets_its_clients_timeout(outcome, case):
    outcome("mixed", "late", case).assert_healthy()


@pytest.mark.parametrize("case", ["own_idle", "own_first_token"])
def test_a_limit_that_the_user_set_holds_even_if_it_equals_the_default(outcome, case):
    outcome("mixed", "late", case).assert_freed(MODEL)


def test_the_clients_own_timeout_comes_before_the_default_limit(outcome):
    found = outcome("mixed", "the_clients_own_error")
    assert (found.result, found.types) == ("done", [])


def test_pings_that_keep_a_client_from_timing_out_are_still_a_hang(outcome):
    outcome("mixed", "late", "pings").assert_freed(MODEL)


def test_only_the_model_call_gets_more_than_the_default(outcome):
    found = outcome("mixed", "hang_after_a_reply")
    assert (found.reason, found.stuck_at) == ("no_progress", ASYNC_TOOL_LINE)


@pytest.mark.parametrize("way", ["sync", "async"])
def test_a_bedrock_stream_is_read(outcome, way):
    flowing = outcome("mixed", "bedrock", way, "slow_text")
    flowing.assert_healthy(SLOW_TEXT)
    assert flowing.tokens == [100, 10]
    for case in ("empty", "pings"):
        outcome("mixed", "bedrock", way, case).assert_freed(MODEL)


@pytest.mark.parametrize(
    "way", ["anthropic", "bedrock", "chat", "responses", "langchain", "pydantic_ai"]
)
def test_a_provider_may_hold_a_tools_argument_back(outcome, way):
    outcome("mixed", "arguments", way).assert_healthy("lookup")


@pytest.mark.parametrize("case", ["text", "too_long"])
def test_text_keeps_its_gap_and_an_argument_has_the_first_tokens_limit(outcome, case):
    outcome("mixed", "arguments", case).assert_freed(MODEL)


@pytest.mark.parametrize(
    "case",
    [
        *(
            f"{way}{each}"
            for way in ("", "async_")
            for each in ("retried_node", "with_retry", "retried_tool")
        ),
        "provider_package",
        "agents",
        "pydantic_ai",
    ],
)
def test_a_frameworks_pause_between_retries_is_not_idleness(outcome, case):
    found = outcome("mixed", "pause", case)
    assert (found.error, found.result, found.types) == (None, "done", [])
    assert found.steps.count("retry") == 1


def test_an_abort_ends_a_pause_in_a_thread(outcome):
    found = outcome("mixed", "pause", "past_the_timeout")
    assert (found.error, found.step) == (None, "retry")
    assert found.types == ["deadlock_detected", "session_aborted"]


def test_the_programs_own_endless_retries_are_a_hang(outcome):
    assert outcome("mixed", "pause", "own_tenacity").reason == "no_progress"


def test_deltas_on_a_websocket_are_progress(outcome):
    outcome("mixed", "socket", "slow_text").assert_healthy(SLOW_TEXT)
    assert outcome("mixed", "socket", "empty").reason == "no_progress"


def test_progress_under_the_callers_own_mcp_token_is_heard(outcome):
    outcome("mixed", "own_progress_token").assert_healthy()


@pytest.mark.parametrize("case", ["loop_of_an_unknown_tool", "loop_of_a_plain_function"])
def test_a_loop_is_found_though_the_framework_runs_no_tool(outcome, case):
    outcome("mixed", case).assert_loop_ended()


def test_the_same_final_output_in_each_turn_is_no_loop(outcome):
    outcome("mixed", "the_same_final_output_each_turn").assert_healthy()
