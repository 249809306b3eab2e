"""What only one of these libraries does."""

import pytest

from agents_sdk.integrations._calls.histories import UNKNOWN_OUTCOME
from integrations.model_server import SLOW_PIECES
from integrations.staging import ASYNC_TOOL_LINE, IS_OLDEST, MODEL, SLOW_TEXT, SYNC_TOOL_LINE

LITELLM_STREAMS = "gemini", "whole-stream", "responses", "bridged-responses"
LITELLM_STREAMS += "fallbacks-async", "text", "text-async"
if not IS_OLDEST:
    LITELLM_STREAMS += "fallbacks", "messages", "bridged-messages"
CODE = "tool python_interpreter"


@pytest.mark.parametrize(
    ("program", "way", "silence"),
    [
        ("bedrock", "llama", "empty"),
        ("google_genai", "interaction-stream", "pings"),
        *(("litellm", each, "pings") for each in LITELLM_STREAMS),
    ],
)
def test_other_kinds_of_stream_are_followed(outcome, program, way, silence):
    slow = outcome(program, way, "slow_text")
    slow.assert_healthy(SLOW_TEXT)
    assert (slow.steps, slow.tokens) == ([MODEL], [100, 10])
    outcome(program, way, silence).assert_freed(MODEL)


@pytest.mark.parametrize(
    "name",
    [
        "bedrock.unread",
        "google_genai.unread",
        "google_genai.unread_async",
        "litellm.unread",
        "litellm.unread_async",
    ],
)
def test_an_abort_disconnects_a_stream_that_nobody_reads(outcome, name):
    found = outcome(*name.split("."))
    assert (found.step, found.types) == (None, ["deadlock_detected", "session_aborted"])
    assert [each["open"] for each in found.requests] == [False]


@pytest.mark.parametrize(
    ("name", "pause"),
    [
        ("crewai.own_retries", "retry"),
        ("crewai.feedback", "human input"),
        ("crewai.rate_limit", "rate limit"),
        ("google_adk.own_retries", "retry"),
        ("google_genai.interaction.retry", "retry"),
        ("litellm.own_retries", "retry"),
        ("smolagents.own_retries", "retry"),
        ("smolagents.rate_limit", "rate limit"),
    ],
)
def test_a_librarys_own_pauses_are_waits(outcome, name, pause):
    found = outcome(*name.split("."))
    assert (found.error, found.types, found.result) == (None, [], "done")
    assert pause in found.steps


def test_an_agent_that_bedrock_hosts_is_followed(outcome):
    outcome("bedrock", "agent", "slow_text").assert_healthy(SLOW_TEXT)
    outcome("bedrock", "agent", "loop_text").assert_freed("model")


def test_only_content_is_progress_on_geminis_live_socket(outcome):
    outcome("google_genai", "live", "speaks").assert_healthy(SLOW_PIECES + 1)
    assert outcome("google_genai", "live", "says_nothing").reason == "no_progress"


def test_other_aws_services_are_left_alone(outcome):
    found = outcome("bedrock", "other_service")
    found.assert_healthy([])
    assert found.steps == []


def test_an_answer_from_litellms_cache_is_free(outcome):
    found = outcome("litellm", "cached")
    assert (found.steps, len(found.requests), found.tokens) == ([MODEL] * 2, 1, [100, 10])


def test_gemini_may_be_silent_while_it_writes_a_tool_call(outcome):
    outcome("google_genai", "held_call").assert_healthy("lookup")


def test_an_interaction_is_a_model_call(outcome):
    plain = outcome("google_genai", "interaction", "plain")
    plain.assert_healthy()
    assert (plain.steps, plain.tokens) == ([MODEL], [100, 10])
    outcome("google_genai", "interaction", "silent").assert_freed(MODEL)


@pytest.mark.parametrize(
    ("program", "way", "hung", "steps"),
    [
        ("google_genai", "automatic", "hung_sync_tool", [MODEL, "tool lookup", MODEL]),
        ("google_adk", "sync", "hung_sync_tool", [MODEL, "tool lookup", MODEL]),
        ("crewai", "text", "hung_tool", [MODEL, "tool lookup", MODEL]),
        (
            "smolagents",
            "code",
            "hung_tool",
            [MODEL, "tool lookup", CODE, MODEL, "tool final_answer", CODE],
        ),
    ],
)
def test_tools_that_are_run_in_other_ways_are_steps(outcome, program, way, hung, steps):
    healthy, stuck = outcome(program, way, "one_tool"), outcome(program, way, hung)
    healthy.assert_healthy()
    assert healthy.steps == steps
    stuck.assert_freed("tool hang_sync")
    assert stuck.stuck_at == SYNC_TOOL_LINE


def test_automatic_function_calling_is_watched(outcome):
    outcome("google_genai", "automatic", "tool_loop").assert_loop_ended()
    found = outcome("google_genai", "automatic_async")
    found.assert_freed("tool hang_async")
    assert found.stuck_at == ASYNC_TOOL_LINE


def test_a_code_agents_own_code_is_freed(outcome):
    outcome("smolagents", "code", "hung_code").assert_freed(CODE)


def test_adks_blocking_runner_is_freed_from_a_silent_model(outcome):
    found = outcome("google_adk", "sync", "silent")
    found.assert_freed(MODEL)
    assert len(found.requests) == 1


def test_an_adk_conversation_goes_on_after_an_abort_with_what_is_known(outcome):
    found = outcome("google_adk", "goes_on")
    found.assert_healthy()
    parts = [part for each in found.requests[-1]["body"]["contents"] for part in each["parts"]]
    results = [each["functionResponse"] for each in parts if "functionResponse" in each]
    assert {each["name"]: each["response"] for each in results} == {
        "lookup": {"result": "private-result"},
        "charge": {"error": UNKNOWN_OUTCOME},
    }
