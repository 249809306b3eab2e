"""How pauses are credited to a limit."""

import pytest

from agents_sdk._keeper.measuring.pauses import PAUSES_MAX, Freezes, credited_deadline, merged


@pytest.mark.parametrize(
    ("pauses", "deadline"),
    [
        ([], 110),
        ([(50, 60)], 110),
        ([(98, 103)], 113),
        ([(101, 102), (105, 107)], 113),
        ([(101, 701)], 710),
        ([(101, 701), (702, 703)], 711),
        ([(start, start + 0.9) for start in range(100, 200)], 120),
        ([(110, 700)], 110),
    ],
    ids=[
        "none",
        "before the last progress",
        "partly before it",
        "short ones add up",
        "one long one is whole",
        "a long one and a short one",
        "repeated ones at most double it",
        "one after the deadline is too late",
    ],
)
def test_credit_for_a_ten_second_limit(pauses, deadline):
    assert credited_deadline(100, 10, pauses) == pytest.approx(deadline)


def test_a_freeze_during_a_blocked_loop_counts_once():
    assert merged([(3, 4), (1, 5), (5, 6)]) == [(1, 5), (5, 6)]


def test_a_flood_of_short_freezes_does_not_erase_a_long_one():
    readings = iter([0, 0.125, 600, *range(601, 2000)])
    freezes = Freezes(lambda: next(readings))
    for _ in range(1000):
        freezes.read_clock()
    assert (freezes.spans[0], len(freezes.spans)) == ((0.125, 600), PAUSES_MAX)
