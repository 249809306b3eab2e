"""Which verdicts abort, and how fast."""

from dataclasses import replace

import pytest

from agents_sdk.wire.judging.policy import AbortAllowance, Policy, Rule
from agents_sdk.wire.judging.records import Holder, Run


def run(service="support", observe=False, **labels):
    return Run(Holder("h", service), "1", "job", labels, observe=observe)


@pytest.mark.parametrize(
    ("rules", "subject", "reason", "aborts"),
    [
        ([], run(), "no_progress", True),
        ([], run(), "process_silent", False),
        ([Rule("abort")], run(), "process_silent", False),
        ([Rule("abort", reasons=("process_silent",))], run(), "process_silent", True),
        ([Rule("abort")], run(observe=True), "no_progress", False),
        ([Rule("alert", ("sup*",))], run(), "no_progress", False),
        ([Rule("alert", ("sup",))], run(), "no_progress", True),
        ([Rule("alert", ("a[1]",))], run("a[1]"), "no_progress", False),
        ([Rule("alert", ("a[1]",))], run("a1"), "no_progress", True),
        ([Rule("alert", ("x", "support"), ("repetition",))], run(), "repetition", False),
        ([Rule("alert", ("x", "support"), ("repetition",))], run(), "no_progress", True),
        ([Rule("alert", labels={"a": "1", "b": "*"})], run(a="1", b=""), "no_progress", False),
        ([Rule("alert", labels={"a": "1", "b": "*"})], run(a="1"), "no_progress", True),
        ([Rule("abort", ("support",)), Rule("alert")], run(), "no_progress", True),
        ([Rule("abort", ("support",)), Rule("alert")], run("other"), "no_progress", False),
    ],
)
def test_the_first_rule_that_matches_in_all_it_names_decides(rules, subject, reason, aborts):
    assert Policy(tuple(rules)).aborts(subject, reason) is aborts
    assert not Policy(tuple(rules), observe=True).aborts(subject, reason)
    assert Policy(tuple(rules)).would_abort(subject, reason) is subject.observe
    observing = Policy(tuple(rules), observe=True)
    assert observing.would_abort(subject, reason) is (aborts or subject.observe)


@pytest.mark.parametrize("change", [{"session_id": None}, {"is_handed_over": True}])
def test_what_no_setting_aborts_would_not_have_been_aborted(change):
    assert not Policy().would_abort(replace(run(observe=True), **change), "no_progress")


@pytest.mark.parametrize(("per_second", "in_a_minute"), [(8, 8 + 480), (0.25, 1 + 15)])
def test_the_allowance_is_one_burst_and_then_the_rate(per_second, in_a_minute):
    allowance, sent = AbortAllowance(), 0
    allowance.available(per_second, now=0)
    for tick in range(60 * 16 + 1):
        count = allowance.available(per_second, now=3600 + tick / 16)
        allowance.spend(count)
        sent += count
    assert sent == in_a_minute
