"""The MCP client, against a real server."""

import pytest

SHARED = ["stdio", "http", "legacy"]
every_way = pytest.mark.parametrize("way", [*SHARED, "sync"])
shared = pytest.mark.parametrize("way", SHARED)


@every_way
@pytest.mark.parametrize("tool", ["hang", "hang_sync", "pings"])
def test_a_silent_tool_is_named_and_freed(outcome, way, tool):
    found = outcome("mcp", way, tool)
    found.assert_freed(f"tool remote_{tool}")
    assert found.stuck_at.startswith("with_mcp.py:")


@shared
def test_an_abort_cancels_the_request_and_spares_the_connection(staged, way):
    assert staged("mcp")["cancelled"][way] == "true"


def test_an_abort_passes_through_a_connection_that_the_session_opened(outcome):
    outcome("mcp", "own_connection").assert_freed("tool remote_hang")


@every_way
def test_reported_progress_counts_for_the_session_that_called(outcome, way):
    outcome("mcp", way, "slow").assert_healthy()


@shared
def test_the_programs_own_callback_still_hears_every_report(outcome, way):
    outcome("mcp", way, "own_callback").assert_healthy(25)


@every_way
def test_a_call_is_one_step(outcome, way):
    found = outcome("mcp", way, "lookup")
    found.assert_healthy()
    assert [each for each in found.steps if not each.startswith("mcp ")] == ["tool remote_lookup"]


@every_way
def test_an_elicitation_waits_for_a_person(outcome, way):
    outcome("mcp", way, "approve").assert_healthy()


@shared
def test_a_tool_loop_is_found(outcome, way):
    outcome("mcp", way, "loop").assert_loop_ended()


@shared
def test_other_requests_are_steps(outcome, way):
    outcome("mcp", way, "read").assert_freed("mcp resources/read")
