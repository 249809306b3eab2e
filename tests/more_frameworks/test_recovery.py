"""`recover=2` through each of these libraries."""
# ruff: noqa: F811

import pytest

from integrations import test_recovery as common
from integrations.test_recovery import assert_saved, recovered, results_in  # noqa: F401
from more_frameworks.test_every_way import ALL, FRAMEWORKS

WAYS = [".".join(each) for each in ALL]
STREAMING = [each for each in WAYS if "stream" in each]
WITH_TOOLS = [each for each in WAYS if each.startswith(tuple(FRAMEWORKS))]
NOT_HTTPX = "bedrock.", "google_genai.async", "google_adk.async"
STALLED = "stalled and was stopped, and its outcome is unknown"


@pytest.mark.parametrize(
    ("way", "case"),
    [
        *((way, case) for way in WITH_TOOLS for case in ("hung_async_tool", "hung_sync_tool")),
        ("google_adk.sync", "hung_sync_tool"),
        ("google_genai.automatic", "hung_sync_tool"),
    ],
)
def test_the_model_is_told_of_a_tool_that_stalled(recovered, way, case):
    assert_saved(found := recovered(way, case))
    (result,) = results_in(found.requests[-1])
    assert STALLED in result and "try again" not in result
    assert found.failed_steps == [each for each in found.steps if each.startswith("tool hang")]
    assert len(found.failed_steps) == 1


@pytest.mark.parametrize("way", WITH_TOOLS)
def test_a_tool_beside_it_keeps_its_result(recovered, way):
    assert_saved(found := recovered(way, "lookup_and_hang"))
    results = str(results_in(found.requests[-1]))
    assert "private-result" in results and STALLED in results


@pytest.mark.parametrize("way", WITH_TOOLS)
def test_a_tool_that_always_hangs_runs_three_times(recovered, way):
    common.test_a_tool_that_always_hangs_runs_three_times(recovered, way)


@pytest.mark.parametrize("case", ["first_unanswered", "first_opens"])
@pytest.mark.parametrize("way", [*WAYS, "litellm.direct-stream"])
def test_a_request_that_stalls_before_its_content_is_made_again(recovered, way, case):
    assert_saved(found := recovered(way, case))
    first, second = found.requests
    assert first["body"] == second["body"] and not second["overlaps"]
    prompt, completion = found.tokens
    is_charged = case == "first_opens" and "stream" in way and not way.startswith(NOT_HTTPX)
    assert completion == 10 and (prompt > 100 if is_charged else prompt == 100)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "check",
    [
        common.test_a_model_that_never_answers_is_asked_three_times,
        common.test_a_nudge_in_the_tools_result_ends_a_loop,
        common.test_a_loop_that_ignores_the_nudge_is_aborted,
    ],
)
def test_as_the_others_do(recovered, way, check):
    check(recovered, way)


@pytest.mark.parametrize("way", STREAMING)
def test_a_stream_that_stalls_after_its_content_is_not_repeated(recovered, way):
    common.test_a_stream_that_stalls_after_its_content_is_not_repeated(recovered, way)


@pytest.mark.parametrize("way", WAYS)
def test_healthy_work_is_as_without_recover(recovered, way):
    common.test_healthy_work_is_as_without_recover(recovered, way, "one_tool")


def test_litellm_gets_its_nudge_though_the_messages_have_no_keyword(recovered):
    common.test_a_nudge_in_the_tools_result_ends_a_loop(recovered, "litellm.direct-stream")


def test_litellms_router_turns_to_its_fallback(recovered):
    assert_saved(found := recovered("litellm", "fallback"))
    assert [each["body"]["model"] for each in found.requests] == ["test-model", "test-spare"]


def test_crewai_does_not_run_a_stalled_tool_again_by_itself(recovered):
    assert_saved(found := recovered("crewai.text", "hung_tool"))
    assert found.steps.count("tool hang_sync") == 1


def test_an_agent_that_bedrock_hosts_is_not_called_twice(recovered):
    found = recovered("bedrock.agent", "first_unanswered")
    assert (found.reason, len(found.requests)) == ("no_progress", 1)


@pytest.mark.parametrize("program", ["crewai", "google_adk"])
def test_an_unhandled_stall_in_a_tool_that_no_model_called_is_an_abort(recovered, program):
    found = recovered(program, "by_hand")
    assert (found.error, found.reason, found.types[-1]) == (None, "no_progress", "session_aborted")


@pytest.mark.parametrize("case", ["hung_tool", "hung_code"])
def test_a_code_agent_is_told_of_a_stall(recovered, case):
    found = recovered("smolagents.code", case)
    assert_saved(found, found.result)
    assert STALLED in found.result


def test_a_code_agent_is_nudged_in_its_logs(recovered):
    found = recovered("smolagents.code", "loop")
    assert found.types == ["stall_warning"]
    assert "same result 4 times" in found.result
