import itertools

import pytest

from agents_sdk.wire.judging.judge import judge, judge_silence
from agents_sdk.wire.judging.records import Holder, Limit, Run
from session_watchdog.domain.verdicts import offline_change

HOLDER = Holder("web1", "web", "web-1", 7, lease_ms=15_000, clock_ms=10_000)
PRECEDENCE = {
    "session": "session_timeout",
    "step": "step_timeout",
    "wait": "wait_timeout",
    "idle": "no_progress",
    "repeats": "repetition",
}


def stalled(*kinds, **facts):
    limits = tuple(Limit(kind, f"{kind}-key", f"{kind}-step", 2_000, 7_000) for kind in kinds)
    return Run(HOLDER, "1", "job", limits=limits, **facts)


@pytest.mark.parametrize(("deadline", "is_due"), [(9_999, True), (10_000, True), (10_001, False)])
def test_a_lease_is_judged_only_once_its_holders_clock_has_reached_it(deadline, is_due):
    assert (judge(stalled("idle"), deadline) is not None) == is_due


@pytest.mark.parametrize("first", range(len(PRECEDENCE)))
def test_the_first_reason_that_applies_wins_in_any_order(first):
    kinds = list(PRECEDENCE)[first:]
    for order in itertools.permutations(kinds):
        verdict = judge(stalled(*order), 9_000)
        assert verdict.cause.reason == PRECEDENCE[kinds[0]]
        assert (verdict.condition, verdict.cause.step) == (f"{kinds[0]}-key", f"{kinds[0]}-step")


@pytest.mark.parametrize("kind", PRECEDENCE)
def test_a_blocked_loop_comes_before_every_limit(kind):
    assert judge(stalled(kind, blocks_loop=True), 9_000).cause.reason == "loop_blocked"


@pytest.mark.parametrize(
    ("kinds", "reason"),
    [((), "no_progress"), (("novel",), "no_progress"), (("novel", "repeats"), "repetition")],
)
def test_no_limit_or_an_unknown_one_is_a_plain_lack_of_progress(kinds, reason):
    assert judge(stalled(*kinds), 9_000).cause.reason == reason


def test_the_alert_says_that_the_model_was_repeating_itself():
    output = {"period": 20, "characters": 8_140}
    facts = {"kind": "idle", "step": "model m", "progressAt": 7_000, "repeatedOutput": output}
    verdict = judge(Run.parse(HOLDER, "1", {"id": "job", "limits": [facts]}), 9_000)
    assert (verdict.cause.reason, verdict.repeated_output) == ("no_progress", output)
    assert verdict.cause.summary == (
        "No progress for 3 s in step 'model m': the model's output has repeated itself for"
        " 8,140 characters, with a period of 20."
    )
    told = {"at": 0, "repeatedOutput": output | {"text": "private"}}
    assert offline_change("i1", verdict.run, verdict.cause, told).head["repeatedOutput"] == output


def test_inactivity_is_measured_on_the_holders_clock():
    assert judge(stalled("idle"), 9_000).cause.inactive_ms == 3_000


def test_one_stall_or_silence_has_one_id_and_the_next_has_another():
    stalls = [
        judge(stalled(kind, stall=n), 0) for kind, n in [("idle", 0), ("step", 0), ("idle", 1)]
    ]
    silences = [judge_silence(stalled(), beat, ms) for beat, ms in [(4, 1), (4, 2), (5, 1)]]
    for first, same, other in (stalls, silences):
        assert first.incident_id == same.incident_id != other.incident_id
