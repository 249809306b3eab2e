"""What is particular to LangGraph, OpenAI Agents and Pydantic AI."""

import pytest

from integrations.staging import ASYNC_TOOL_LINE, IS_OLDEST, MODEL, SLOW_TEXT, SYNC_TOOL_LINE, place

BLOCKS = place("harness.py", "The tool blocks here", "block")


@pytest.mark.parametrize("tool", ["block", "block_loop"])
@pytest.mark.parametrize(
    "way",
    [
        "langchain.main-sync",
        "langchain.main-async",
        "openai_agents.main-sync",
        "pydantic_ai.main-sync",
    ],
)
def test_a_script_gets_its_abort_though_its_tool_blocks_a_thread_or_the_loop(outcome, way, tool):
    if IS_OLDEST and (way, tool) == ("pydantic_ai.main-sync", "block"):
        pytest.skip("That version waits for its tool's thread.")
    found = outcome(*way.split("."), tool)
    assert (found.error, found.step, found.stuck_at) == (None, f"tool {tool}", BLOCKS)
    assert (found.types[0], found.types[-1]) == ("deadlock_detected", "session_aborted")


def test_a_tool_that_is_not_a_function_is_a_step(outcome):
    outcome("openai_agents", "custom_tool").assert_freed("tool custom")


@pytest.mark.parametrize("program", ["langchain", "openai_agents"])
def test_a_hand_off_is_not_a_failure(outcome, program):
    outcome(program, "hand_off").assert_healthy()


@pytest.mark.parametrize(
    ("case", "step", "line"),
    [
        ("hung_node", "node fetch", ASYNC_TOOL_LINE),
        ("hung_in_subgraph", "tool hang_async", ASYNC_TOOL_LINE),
        ("hung_sync_task", "node hang_sync", SYNC_TOOL_LINE),
    ],
)
def test_the_innermost_part_of_a_graph_is_blamed(outcome, case, step, line):
    found = outcome("langchain", case)
    found.assert_freed(step)
    assert found.stuck_at == line


@pytest.mark.parametrize(
    ("program", "case"),
    [
        ("langchain", "slow_in_subgraph"),
        ("langchain", "functional"),
        ("langchain", "functional_sync"),
        ("langchain", "session_in_a_generator"),
        ("openai_agents", "agent_in_a_tool"),
        ("pydantic_ai", "agent_in_a_tool"),
    ],
)
def test_tokens_keep_everything_around_them_alive(outcome, program, case):
    found = outcome(program, case)
    found.assert_healthy("done" if case == "agent_in_a_tool" else SLOW_TEXT)


@pytest.mark.parametrize(
    "case",
    [
        "breakpoint_before",
        "asked_while_streaming",
        "asked_after_a_break",
        "asked_beside_a_busy_node",
    ],
)
def test_an_interrupt_waits_for_a_person_wherever_the_program_asks(outcome, case):
    outcome("langchain", case).assert_healthy()


def test_a_graph_is_aborted_while_a_node_s_result_is_still_being_stored(outcome):
    assert outcome("langchain", "hung_beside_a_late_node").reason == "no_progress"


def test_a_hang_after_the_answer_is_found(outcome):
    found = outcome("langchain", "hung_after_the_answer")
    assert (found.reason, found.stuck_at) == ("no_progress", ASYNC_TOOL_LINE)
    assert found.steps.count("human input") == 1


def test_a_wait_for_a_person_has_its_own_limit(outcome):
    outcome("langchain", "nobody_answers").assert_freed("human input", "wait_timeout")


def test_the_programs_own_wait_replaces_the_one_for_a_person(outcome):
    outcome("langchain", "longer_wait_by_hand").assert_freed("approval", "wait_timeout")


@pytest.mark.parametrize("program", ["langchain", "pydantic_ai"])
def test_empty_deltas_are_not_progress_in_a_stream_of_events(outcome, program):
    outcome(program, "events").assert_freed(MODEL)


@pytest.mark.parametrize(("program", "name"), [("langchain", "Local"), ("pydantic_ai", "local")])
def test_a_model_with_an_unknown_client_is_watched(outcome, program, name):
    outcome(program, "other_model.empty").assert_freed(f"model {name}")
    found = outcome(program, "other_model.slow_text")
    found.assert_healthy(SLOW_TEXT)
    assert found.steps == [f"model {name}"]
    assert min(found.tokens) > 0


def test_a_text_model_is_a_step(outcome):
    found = outcome("langchain", "text_model")
    found.assert_healthy()
    assert found.steps == ["model FakeStreamingListLLM"]


def test_an_answer_from_the_cache_is_free(outcome):
    found = outcome("langchain", "cached")
    found.assert_healthy()
    assert (len(found.requests), found.tokens) == (1, [100, 10])


def test_waiting_for_a_rate_limiter_is_not_the_models_silence(outcome):
    outcome("langchain", "rate_limited").assert_healthy()


@pytest.mark.parametrize("case", ["loop_of_commands", "loop_of_errors"])
def test_repeated_updates_and_errors_are_loops(outcome, case):
    outcome("langchain", case).assert_loop_ended()


def test_a_tools_limit_replaces_the_sessions(outcome):
    outcome("langchain", "tool_limit").assert_freed("tool slow")


def test_a_named_tools_limit_replaces_that_of_all_tools(outcome):
    outcome("langchain", "named_tool_limit").assert_healthy()


def test_an_abort_ends_a_streamed_run_that_nobody_reads(outcome, staged):
    found = outcome("openai_agents", "unread_run")
    assert found.types == ["deadlock_detected", "session_aborted"]
    assert [each["open"] for each in found.requests] == [False]
    assert staged("openai_agents")["unread_run_ended"]


def test_a_model_that_stands_for_others_is_not_a_second_step(outcome):
    found = outcome("pydantic_ai", "fallback")
    found.assert_healthy()
    assert (found.steps, found.tokens) == ([MODEL], [100, 10])


@pytest.mark.parametrize("program", ["openai_agents", "pydantic_ai"])
def test_a_frameworks_mcp_tool_is_one_step_that_hears_its_server(outcome, program):
    outcome(program, "mcp_tool").assert_freed("tool remote_hang")
    found = outcome(program, "slow_mcp_tool")
    found.assert_healthy()
    assert found.steps.count("tool remote_slow") == 1
