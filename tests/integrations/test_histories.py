"""A stored conversation can go on after an abort in a tool, and the tool is not run again."""

import pytest

from agents_sdk.integrations._calls.histories import UNKNOWN_OUTCOME

BOTH = {"lookup": "private-result", "charge": UNKNOWN_OUTCOME}
either_way = pytest.mark.parametrize("way", ["message", "resume"])


def results_in_chat(request):
    """By the tool's name. As providers demand, they must follow their calls at once."""
    messages = request["body"]["messages"]
    (at,) = [n for n, each in enumerate(messages) if each.get("tool_calls")]
    names = {each["id"]: each["function"]["name"] for each in messages[at]["tool_calls"]}
    results = [each for each in messages if each["role"] == "tool"]
    assert results == messages[at + 1 : at + 1 + len(names)]
    return {names[each["tool_call_id"]]: each["content"] for each in results}


def went_on(found):
    assert (found.error, found.result) == (None, ["done", 1])
    assert len(found.requests) == 2
    return found.requests[1]


@either_way
@pytest.mark.parametrize(
    "graph",
    [
        *(
            f"{way}{each}"
            for way in ("", "async_")
            for each in ("prebuilt", "tool_node", "subgraph")
        ),
        "saved_on_exit",
        "hung_reader",
        "stuck_thread",
    ],
)
def test_a_langgraph_thread_goes_on_and_keeps_what_did_return(outcome, graph, way):
    request = went_on(outcome("mixed", "history", graph, way))
    assert results_in_chat(request) == BOTH
    assert (request["body"]["messages"][-1]["content"] == "And now?") == (way == "message")


@either_way
@pytest.mark.parametrize("graph", ["own_node", "async_own_node"])
def test_the_programs_own_node_of_tools_is_answered_for(outcome, graph, way):
    request = went_on(outcome("mixed", "history", graph, way))
    assert results_in_chat(request) == dict.fromkeys(BOTH, UNKNOWN_OUTCOME)


def test_a_subgraph_without_a_memory_of_its_own_is_resumed(outcome):
    assert results_in_chat(went_on(outcome("mixed", "history", "forgetful_subgraph"))) == BOTH


def test_a_node_beside_the_tools_is_run_again(outcome):
    found = outcome("mixed", "history", "another_branch")
    assert (found.error, found.result) == (None, ["done", 2])
    assert results_in_chat(found.requests[1]) == BOTH


def test_an_abort_between_the_model_and_its_tools_answers_the_calls_too(outcome):
    found = outcome("mixed", "history", "before_the_tools")
    assert (found.error, found.result, len(found.requests)) == (None, ["done", 2], 2)
    assert results_in_chat(found.requests[1]) == dict.fromkeys(BOTH, UNKNOWN_OUTCOME)


def test_a_question_to_a_person_can_still_be_answered(outcome):
    found = outcome("mixed", "history", "question")
    assert (found.error, found.result) == (None, "yes")


@pytest.mark.parametrize("way", ["plain", "streamed", "approved"])
def test_an_openai_agents_session_keeps_the_turn(outcome, way):
    items = went_on(outcome("mixed", "history", "agents", way))["body"]["input"]
    kinds = ["user", *["function_call"] * 2, *["function_call_output"] * 2, "user"]
    assert [each.get("role") or each["type"] for each in items] == kinds
    names = {each["call_id"]: each["name"] for each in items[1:3]}
    assert {names[each["call_id"]]: each["output"] for each in items[3:5]} == BOTH


def test_a_hosted_conversation_gets_its_results(outcome):
    found = outcome("mixed", "history", "agents", "hosted")
    assert (found.error, found.result) == (None, ["done", 1])
    assert [each["output"] for each in found.requests[1]["body"]["items"]] == list(BOTH.values())


@either_way
def test_pydantic_ais_captured_messages_go_on(outcome, way):
    found = results_in_chat(went_on(outcome("mixed", "history", "pydantic_ai", way)))
    assert found["lookup"] == BOTH["lookup"]
    assert UNKNOWN_OUTCOME in found["charge"]


def test_the_result_says_that_the_outcome_is_unknown():
    assert "unknown" in UNKNOWN_OUTCOME
