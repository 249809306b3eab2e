"""Which verdicts abort, and how fast."""

from types import SimpleNamespace

import pytest

from session_watchdog.domain.policy import AbortAllowance, Policy, Rule


def run(service="support", observe=False, **labels):
    return SimpleNamespace(holder=SimpleNamespace(service=service), labels=labels, observe=observe)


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


@pytest.mark.parametrize(("per_second", "in_a_minute"), [(8, 8 + 480), (0.25, 1 + 15)])
def test_the_allowance_is_one_burst_and_then_the_rate(per_second, in_a_minute):
    allowance, sent = AbortAllowance(), 0
    allowance.available(per_second, now=0)
    for tick in range(60 * 16 + 1):
        count = allowance.available(per_second, now=3600 + tick / 16)
        allowance.spend(count)
        sent += count
    assert sent == in_a_minute
