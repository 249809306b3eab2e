"""What is particular to the `openai` and `anthropic` clients, and the limits on a model call."""

import pytest

from integrations.staging import ASYNC_TOOL_LINE, IS_OLDEST, MODEL, SLOW_TEXT, SYNC_TOOL_LINE

every_reader = pytest.mark.parametrize("reader", ["bare", "raw", "lines"])
# The oldest `openai` has no tool runner.
both_clients = pytest.mark.parametrize("client", ["anthropic", *["openai"] * (not IS_OLDEST)])


@every_reader
def test_a_stream_is_seen_however_it_is_read(outcome, reader):
    outcome("openai", reader, "empty").assert_freed(MODEL)
    outcome("openai", reader, "slow_text").assert_healthy(SLOW_TEXT)


@pytest.mark.parametrize(
    "case", ["bare.gzip", "raw.gzip", "lines.gzip", "raw_plain", "unread_plain"]
)
def test_usage_is_read_from_raw_and_compressed_responses(outcome, case):
    found = outcome("openai", case)
    found.assert_healthy()
    assert (found.steps, found.tokens) == ([MODEL], [100, 10])


@pytest.mark.parametrize(
    ("case", "line"), [("hung_consumer", ASYNC_TOOL_LINE), ("hung_sync_consumer", SYNC_TOOL_LINE)]
)
def test_a_hung_reader_is_blamed_and_its_stream_is_closed(outcome, case, line):
    found = outcome("openai", case)
    assert (found.reason, found.step, found.stuck_at) == ("no_progress", None, line)
    assert found.types == ["deadlock_detected", "session_aborted"]
    assert [each["open"] for each in found.requests] == [False]


@pytest.mark.parametrize("case", ["waiting_consumer", "abandoned"])
def test_a_stream_that_nobody_reads_is_not_stalled(outcome, case):
    outcome("openai", case).assert_healthy()


def test_empty_deltas_are_found_though_the_reader_never_has_to_wait(outcome):
    found = outcome("openai", "slow_consumer")
    assert (found.reason, found.step) == ("no_progress", MODEL)


@pytest.mark.parametrize("case", ["read_in_a_step", "nested_session"])
def test_tokens_are_progress_for_what_encloses_their_reader(outcome, case):
    outcome("openai", case).assert_healthy(SLOW_TEXT)


@pytest.mark.parametrize("case", ["long_reasoning", "late_but_allowed", "late_plain_but_allowed"])
def test_a_step_or_a_first_token_limit_lets_a_model_think(outcome, case):
    outcome("openai", case).assert_healthy()


@pytest.mark.parametrize(
    "case", ["first_token_limit", "token_gap_limit", "silent_after_first_token"]
)
def test_each_limit_holds_for_its_own_part_of_a_stream(outcome, case):
    outcome("openai", case).assert_freed(MODEL)


@pytest.mark.parametrize("program", ["openai", "anthropic", "langchain"])
def test_a_model_may_think_again_between_the_parts_of_a_reply(outcome, program):
    outcome(program, "thinks_again").assert_healthy()


def test_within_a_part_the_gap_between_tokens_holds(outcome):
    outcome("openai", "silent_in_a_part").assert_freed(MODEL)


def test_in_a_stream_of_another_format_all_but_heartbeats_is_progress(outcome):
    outcome("anthropic", "hosted_agent.slow").assert_healthy(SLOW_TEXT)
    outcome("anthropic", "hosted_agent.heartbeats").assert_freed("model")


def test_a_call_that_names_no_model_is_a_step_and_is_charged(outcome):
    found = outcome("openai", "stored_prompt")
    found.assert_healthy()
    assert (found.steps, found.tokens) == (["model"], [100, 10])


def test_a_reply_that_the_client_cannot_parse_is_charged(outcome):
    found = outcome("openai", "unparsable")
    assert (found.result, found.failed_steps, found.tokens) == ("refused", [MODEL], [100, 10])


def test_spending_can_be_left_to_the_program(outcome):
    assert outcome("openai", "late_but_allowed").tokens == [0, 0]


def test_a_clients_own_retries_are_not_progress(outcome):
    found = outcome("openai", "client_retries")
    assert (found.reason, found.step) == ("no_progress", MODEL)
    assert len(found.requests) > 1


def test_an_abort_ends_a_call_in_the_background_unless_it_is_shielded(outcome, staged):
    assert [each["open"] for each in outcome("openai", "background_task").requests] == [False]
    assert outcome("openai", "shared_task").types == ["deadlock_detected", "session_aborted"]
    facts = staged("openai")
    assert (facts["background_cancelled"], facts["shared_cancelled"]) == (True, False)


def test_a_guarded_call_is_charged_once(outcome):
    found = outcome("openai", "guarded")
    found.assert_healthy(["done", 1])
    assert found.tokens == [100, 10]


def test_a_call_that_the_program_records_is_not_recorded_again(outcome):
    found = outcome("openai", "recorded_by_hand")
    found.assert_loop_ended()
    assert len(found.requests) >= 5


def test_a_model_without_a_price_is_reported_once(outcome, staged):
    outcome("openai", "unpriced").assert_healthy()
    for where in ("noise", "blind_spots"):
        assert sum("'other' has no price" in each for each in staged("openai")[where]) == 1


def test_one_watchdog_can_undo_it_while_others_keep_it(outcome):
    found = outcome("openai", "undone")
    found.assert_healthy()
    assert (found.steps, found.tokens) == ([], [0, 0])


def test_the_library_is_restored_when_the_last_watchdog_lets_go(staged):
    assert staged("openai")["wrapped"] == [True, True, False]


@both_clients
@pytest.mark.parametrize(
    ("case", "tool", "line"),
    [
        ("runner.hung_sync_tool", "hang_sync", SYNC_TOOL_LINE),
        ("async_runner", "hang_async", ASYNC_TOOL_LINE),
    ],
)
def test_a_tool_runners_hung_tool_is_named(outcome, client, case, tool, line):
    found = outcome(client, case)
    found.assert_freed(f"tool {tool}")
    assert found.stuck_at == line


@both_clients
def test_a_tool_runners_calls_are_steps_and_are_recorded_once(outcome, client):
    assert outcome(client, "runner.one_tool").steps == [MODEL, "tool lookup", MODEL]
    found = outcome(client, "runner.tool_loop")
    found.assert_loop_ended()
    assert len(found.requests) >= 5
