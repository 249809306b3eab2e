"""`recover=2` with the real libraries, against a server that refuses a call without a result."""

import json

import pytest

from integrations.model_server import calls_and_results
from integrations.staging import IS_OLDEST
from integrations.test_every_integration import ALL

DETECTED, SAVED, ABORTED = "deadlock_detected", "step_recovered", "session_aborted"
FRAMEWORKS = "langchain", "openai_agents", "pydantic_ai"
WAYS = [".".join(each) for each in ALL]
STREAMING = [each for each in WAYS if "stream" in each]
WITH_TOOLS = [each for each in WAYS if each.startswith(FRAMEWORKS)]


@pytest.fixture
def recovered(outcome):
    def recovered(way, case):
        program, *names = way.split(".")
        return outcome(f"{program}+recovery", *names, f"recover_{case}")

    return recovered


def results_in(request):
    return [json.dumps(each) for each in calls_and_results(request["body"])[1].values()]


def assert_saved(found, result="done", times=1):
    assert (found.error, found.reason, found.result) == (None, None, result)
    assert sorted(found.types) == [DETECTED] * times + [SAVED] * times
    assert not any(each["open"] for each in found.requests)


@pytest.mark.parametrize("case", ["hung_async_tool", "hung_sync_tool"])
@pytest.mark.parametrize("way", WITH_TOOLS)
def test_the_model_is_told_of_a_tool_that_stalled(recovered, way, case):
    assert_saved(found := recovered(way, case))
    (result,) = results_in(found.requests[-1])
    assert "stalled and was stopped, and its outcome is unknown" in result
    assert [each for each in found.steps if each.startswith("tool")] == found.failed_steps
    assert len(found.failed_steps) == 1


@pytest.mark.parametrize("way", WITH_TOOLS)
def test_a_tool_beside_it_keeps_its_result(recovered, way):
    assert_saved(found := recovered(way, "lookup_and_hang"))
    kept, stalled = results_in(found.requests[-1])
    assert "private-result" in kept and "stalled" in stalled


@pytest.mark.parametrize("way", WITH_TOOLS)
def test_a_tool_that_always_hangs_runs_three_times(recovered, way):
    found = recovered(way, "always_hangs")
    assert (found.error, found.reason) == (None, "no_progress")
    assert found.types == [DETECTED, SAVED, DETECTED, SAVED, DETECTED, ABORTED]
    stalled = [each["stagnantStep"] for each in found.events if each["type"] == DETECTED]
    assert (stalled, len(found.requests)) == (["tool hang_sync"] * 3, 3)


@pytest.mark.parametrize("case", ["first_unanswered", "first_opens"])
@pytest.mark.parametrize("way", WAYS)
def test_a_request_that_stalls_before_its_content_is_made_again(recovered, way, case):
    assert_saved(found := recovered(way, case))
    first, second = found.requests
    assert first["body"] == second["body"] and not second["overlaps"]
    assert found.failed_steps == []
    is_prompt_taken = case == "first_opens" and first["body"].get("stream", False)
    assert (found.tokens[0] > 100) == is_prompt_taken


@pytest.mark.parametrize("way", WAYS)
def test_a_model_that_never_answers_is_asked_three_times(recovered, way):
    found = recovered(way, "no_answer")
    assert (found.error, found.reason, len(found.requests)) == (None, "no_progress", 3)


@pytest.mark.parametrize("way", STREAMING)
def test_a_stream_that_stalls_after_its_content_is_not_repeated(recovered, way):
    found = recovered(way, "silent")
    assert (found.error, found.reason, len(found.requests)) == (None, "no_progress", 1)
    assert found.types == [DETECTED, ABORTED]


@pytest.mark.parametrize("way", WAYS)
def test_a_nudge_in_the_tools_result_ends_a_loop(recovered, way):
    found = recovered(way, "until_it_changes")
    assert (found.error, found.result, found.types) == (None, "done", ["stall_warning"])
    *same, nudged = [results_in(each)[-1] for each in found.requests[1:]]
    assert len(same) == 3 and "same result" not in str(same)
    assert "private-result" in nudged and "same result 4 times" in nudged


@pytest.mark.parametrize("way", WAYS)
def test_a_loop_that_ignores_the_nudge_is_aborted(recovered, way):
    recovered(way, "tool_loop").assert_loop_ended()


@pytest.mark.parametrize(
    ("way", "case"), [*((e, "one_tool") for e in WAYS), *((e, "gzip") for e in STREAMING)]
)
def test_healthy_work_is_as_without_recover(recovered, way, case):
    (found := recovered(way, case)).assert_healthy()
    assert found.tokens == [100 * len(found.requests), 10 * len(found.requests)]


@pytest.mark.parametrize("program", ["langchain", "pydantic_ai"])
def test_a_client_with_no_retries_left_fails_over_to_the_fallback(recovered, program):
    assert_saved(found := recovered(program, "fallback"))
    assert found.requests[0]["body"] != found.requests[1]["body"]


def test_a_model_with_an_unknown_client_is_called_again(recovered):
    assert_saved(recovered("langchain", "other_model"), ["done", "done", ""], times=2)
    assert_saved(recovered("pydantic_ai", "other_model"))


@pytest.mark.parametrize("way", ["sync", "async"])
def test_callbacks_hear_once_that_a_tool_has_stalled(recovered, way):
    assert_saved(recovered("langchain", f"{way}_callbacks"), ["StepStalled"])


def test_a_stream_is_closed_with_the_step_that_opened_it(recovered):
    assert_saved(recovered("openai", "reader_of_a_stream"), True)


@pytest.mark.parametrize("reads", range(3))
@pytest.mark.parametrize("way", ["stop_early", "astop_early"])
def test_what_was_read_ahead_is_not_left_to_the_collector(recovered, way, reads):
    recovered("openai", f"{way}_{reads}").assert_healthy(result=False)


def test_a_reply_that_was_read_ahead_tells_how_long_it_took(recovered):
    recovered("openai", "elapsed").assert_healthy(result=True)


def test_a_tool_that_no_model_called_raises(recovered):
    assert_saved(recovered("langchain", "tool_called_by_hand"), "tool hang_sync")


def test_a_history_is_mended_when_a_step_around_its_graph_is_stopped(recovered):
    assert_saved(found := recovered("langchain", "step_around_a_graph"))
    assert "unknown" in results_in(found.requests[-1])[0]


@pytest.mark.parametrize(
    ("program", "case"),
    [
        ("openai_agents", "mcp_tool"),
        ("openai_agents", "custom_tool"),
        ("pydantic_ai", "mcp_tool"),
        ("openai", "runner"),
        ("anthropic", "runner"),
    ],
)
def test_other_kinds_of_tool_are_recovered(recovered, program, case):
    if IS_OLDEST and program == "openai":
        pytest.skip("That version has no tool runner.")
    assert_saved(found := recovered(program, case))
    assert "stalled" in results_in(found.requests[-1])[0]


@pytest.mark.parametrize("way", ["stdio", "http", "legacy"])
def test_an_mcp_call_is_cancelled_and_gives_an_error_result(recovered, staged, way):
    found = recovered(f"mcp.{way}", "hang")
    assert_saved(found, found.result)
    assert "outcome is unknown" in found.result
    assert staged("mcp+recovery")["cancelled"][way] == "true"


@pytest.mark.parametrize("program", [*FRAMEWORKS, "openai", "anthropic", "mcp"])
def test_nothing_is_logged_or_unseen(staged, program):
    results = staged(f"{program}+recovery")
    assert not results["noise"], "\n".join(results["noise"])
    assert [each for each in results["blind_spots"] if "reported no usage" not in each] == []
