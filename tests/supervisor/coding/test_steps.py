"""Lines recorded from the real programs, and variations on them, on a clock that the test moves."""

import json
import random
from decimal import Decimal
from pathlib import Path

import pytest

from agents_sdk._keeper.measuring import limits
from agents_sdk._model.run import Holder, Options, Run
from agents_sdk.integrations._calls.blind_spots import blind_spots, forget_all
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.lowlevel import IDLE_DEFAULT
from agents_sdk.lowlevel.coding import FORMATS

RECORDED = Path(__file__).with_name("recorded")
NAMES = sorted(each.stem for each in RECORDED.iterdir())
CLAUDES_MODEL = "model claude-sonnet-4-5"


@pytest.fixture(autouse=True)
def _no_blind_spots_from_other_tests():
    forget_all()
    yield
    forget_all()


def recorded(name):
    return [json.loads(each) for each in (RECORDED / f"{name}.jsonl").read_text().splitlines()]


class Timeline:
    def __init__(self, program, idle=IDLE_DEFAULT, **terms):
        self.now, self.stalls, self.waits = 0.0, [], set()
        holder = Holder(lambda: self.now, lambda: None)
        self.run = Run(holder, Options("job", idle=idle, max_repeats=5))
        self.run.open(None)
        (format,) = (each for each in FORMATS if each.program == program)
        self.reader = format(Place(self.run.root, program, CallOptions.checked(**terms)))

    @property
    def next_stall(self):
        """When, and in which step, if no more lines come."""
        limit = min(limits.limits_of(self.run, list(self.run.scopes)), key=lambda e: e.deadline)
        return round(limit.deadline, 2), limit.scope.name

    def play(self, lines):
        for at, line in lines:
            if self.next_stall[0] < at:
                self.stalls.append(self.next_stall[1])
            self.now = at
            (self.reader.read_text if isinstance(line, str) else self.reader.read)(line)
            status, step = limits.status_and_step(self.run, list(self.run.scopes))
            self.waits |= {step} if status == "WAITING" else set()
        return self


def replay(name, **terms):
    return Timeline(name.partition("-")[0], **terms).play(recorded(name))


def claude(*lines, **terms):
    return Timeline("claude", **terms).play([recorded("claude-work")[0], *lines])


def uses(id, name="Bash", parent=None, **arguments):
    block = {"type": "tool_use", "id": id, "name": name, "input": arguments}
    return {"type": "assistant", "message": {"content": [block]}, "parent_tool_use_id": parent}


def result_of(id, content="", parent=None):
    block = {"type": "tool_result", "tool_use_id": id, "content": content}
    return {"type": "user", "message": {"content": [block]}, "parent_tool_use_id": parent}


def item(event, id, type="command_execution", **fields):
    return {"type": f"item.{event}", "item": {"id": id, "type": type, **fields}}


@pytest.mark.parametrize(
    ("name", "requests", "waits"),
    [
        *((f"{each}-work", 2, set()) for each in ("claude", "codex", "gemini")),
        *((f"{each}-retry", 1, {"retry"}) for each in ("claude", "codex", "gemini")),
        ("claude-subagent", 5, set()),
        ("claude-background-subagent", 6, set()),
        ("claude-background-command", 3, {"background tasks"}),
    ],
)
def test_healthy_work_ends_with_no_stall_and_is_paid_for_once(name, requests, waits):
    first_token = 3.9 if "retry" in name else 6
    timeline = replay(name, idle=6, tool=4.5, token_gap=1.5, first_token=first_token)
    assert (timeline.stalls, timeline.waits) == ([], waits)
    assert (timeline.reader.status, timeline.run.scopes, blind_spots()) == (0, {}, ())
    assert timeline.run.spending.spent.tokens == requests * 1100
    if name.startswith("claude"):
        assert timeline.run.spending.spent.usd == requests * Decimal("0.0045")


@pytest.mark.parametrize("name", ["claude-loop", "codex-loop"])
def test_five_equal_calls_are_a_repetition(name):
    assert replay(name).run.limits.repeated.turns == 5


def test_a_heartbeat_is_no_progress():
    assert "tool_progress" in [line["type"] for _, line in recorded("claude-hung-tool")]
    at, step = replay("claude-hung-tool", idle=40).next_stall
    assert (step, at < 45) == ("tool Bash", True)


def test_a_reply_that_stops_is_judged_by_the_gap():
    timeline = replay("claude-stalled-reply", token_gap=4, first_token=40)
    assert timeline.next_stall == (round(timeline.now + 4, 2), CLAUDES_MODEL)


def test_a_phrase_without_end_is_no_progress():
    delta = {"type": "text_delta", "text": " Let me check again."}
    event = {"type": "content_block_delta", "index": 0, "delta": delta}
    lines = ((n / 100, {"type": "stream_event", "event": event}) for n in range(3000))
    assert set(claude(*lines, token_gap=3).stalls) == {CLAUDES_MODEL}


def test_a_permission_is_a_wait_until_the_tool_runs():
    timeline = replay("claude-permission", tool=2)
    assert timeline.next_stall == (round(timeline.now + 3600, 2), "permission")
    running = {"type": "system", "subtype": "session_state_changed", "state": "running"}
    assert timeline.play([(100, running)]).next_stall == (102, "tool Bash")


def test_a_usage_limit_is_waited_out_for_as_long_as_it_says():
    retry = {"type": "system", "subtype": "api_retry", "retry_delay_ms": 6 * 3_600_000}
    assert claude((1, retry), first_token=30).next_stall == (1 + 6 * 3600 + 30, "retry")


@pytest.mark.parametrize(("text", "limit"), [("I will", 4), ("I will write it.", 40)])
def test_gemini_may_be_writing_a_tool_call_after_a_sentence(text, limit):
    said = {"type": "message", "role": "assistant", "content": text}
    timeline = Timeline("gemini", token_gap=4, first_token=40)
    assert timeline.play([recorded("gemini-work")[0], (1, said)]).next_stall[0] == 1 + limit


def test_a_tool_that_waits_its_turn_is_not_judged_until_then():
    lines = (0, uses("a", command="make")), (0, uses("b", "Read")), (50, result_of("a"))
    timeline = claude(*lines, tool=5, tools={"Bash": 60})
    assert (timeline.stalls, timeline.next_stall) == ([], (55, "tool Read"))


@pytest.mark.parametrize(("terms", "limit"), [({}, 605), ({"tool": 20}, 20), ({"idle": 300}, 300)])
def test_only_the_default_limit_yields_to_a_commands_own_timeout(terms, limit):
    call = uses("a", command="make", timeout=600_000)
    assert claude((0, call), **terms).next_stall == (limit, "tool Bash")


def test_subagents_that_each_make_the_same_call_are_no_loop():
    timeline = claude(*((0, uses(f"agent{n}", "Agent", prompt=n)) for n in range(6)))
    for n in range(6):
        parent = f"agent{n}"
        timeline.play([(1, uses(n * "x", parent=parent)), (1, result_of(n * "x", parent=parent))])
    assert (timeline.run.limits.repeats.calls, timeline.run.limits.repeated) == (6, None)


def test_edits_between_equal_test_runs_are_no_loop():
    timeline = Timeline("codex")
    for n in range(10):
        edit = item("completed", f"e{n}", "file_change", changes=[{"path": "a.py"}])
        timeline.play([(n, edit), (n, item("completed", f"t{n}", command="make", exit_code=1))])
    assert timeline.run.limits.repeated is None


def test_a_command_that_codex_goes_on_from_and_its_plan_are_not_judged():
    lines = (0, item("started", "plan", "todo_list")), (0, item("started", "server"))
    timeline = Timeline("codex", tool=20, first_token=100).play(lines)
    assert timeline.next_stall == (20, "tool command_execution")
    timeline.play([(11, item("completed", "said", "agent_message"))])
    assert timeline.next_stall == (111, "model")


def test_an_agent_that_has_set_an_alarm_is_not_finished():
    lines = uses("a", "ScheduleWakeup"), result_of("a"), {"type": "result", "is_error": False}
    timeline = claude(*((1, each) for each in lines))
    assert (timeline.reader.status, timeline.waits) == (None, {"background tasks"})


@pytest.mark.parametrize("line", [{"type": "new_kind"}, "a warning"])
@pytest.mark.parametrize(("terms", "at"), [({"idle": 10}, 18), ({"tool": 10}, 10)])
def test_unknown_output_is_progress_except_against_a_tools_own_limit(line, terms, at):
    assert claude((0, uses("a")), (8, line), **terms).next_stall == (at, "tool Bash")


def test_after_a_missed_line_the_longest_limit_holds():
    timeline = claude((0, uses("a")), tool=5, first_token=10, tools={"Build": 90})
    timeline.reader.miss_line()
    assert timeline.next_stall == (90, CLAUDES_MODEL)


def test_a_missed_line_does_not_end_the_tool_that_a_subagent_works_for():
    timeline = claude((0, uses("agent", "Agent")), (0, uses("a", parent="agent")), first_token=10)
    timeline.reader.miss_line()
    timeline.play([(5, uses("b", parent="agent"))])
    assert {"tool Agent", "tool Bash"} <= {each.name for each in timeline.run.scopes}
    assert timeline.next_stall == (305, "tool Bash")


def test_a_retry_inside_a_tool_gives_that_tool_time():
    retry = {"type": "system", "subtype": "api_retry", "retry_delay_ms": 60_000}
    timeline = claude((0, uses("a", "WebFetch")), (1, retry), tool=100, first_token=5)
    assert timeline.next_stall == (161, "tool WebFetch")


def test_a_resumed_session_is_not_charged_for_its_past():
    used = {"claude-sonnet-4-5": {"inputTokens": 10, "outputTokens": 5, "costUSD": 0.25}}
    result = {"type": "result", "total_cost_usd": 90.25, "model_usage_since_last_result": used}
    assert claude((1, result)).run.spending.spent[::3] == (15, Decimal("0.25"))


def test_a_total_is_not_priced_as_one_long_prompt():
    def cost(tokens):
        result = {"type": "result", "stats": {"input_tokens": tokens}}
        timeline = Timeline("gemini").play([recorded("gemini-work")[0], (1, result)])
        return float(timeline.run.spending.spent.usd)

    assert cost(5_000_000) == pytest.approx(5000 * cost(1000), rel=1e-4)


def test_tools_that_never_end_take_bounded_memory():
    timeline = claude()
    for n in range(1100):
        timeline.reader.read(uses(str(n)))
    assert len(timeline.run.scopes) == 1000


@pytest.mark.parametrize("name", NAMES)
def test_fields_of_the_wrong_type_raise_nothing_and_leave_no_step_behind(name):
    chance = random.Random(name)

    def spoilt(value):
        if chance.random() < 0.06:
            return chance.choice([None, -1, 1e400, "x", [], [None], {}, True])
        if isinstance(value, dict):
            return {key: spoilt(each) for key, each in value.items()}
        return [*map(spoilt, value)] if isinstance(value, list) else value

    for _ in range(5):
        lines = [(at, spoilt(line)) for at, line in recorded(name)]
        timeline = Timeline(name.partition("-")[0], spend=False)
        timeline.play(each for each in lines if isinstance(each[1], dict)).reader.close()
        assert timeline.run.scopes == {}
