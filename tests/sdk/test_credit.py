"""How pauses are credited to a limit."""

from types import SimpleNamespace

import pytest

from agents_sdk._keeper.measuring.loops import LoopWatch
from agents_sdk._keeper.measuring.pauses import PAUSES_MAX, Freezes, credited_deadline, merged
from agents_sdk._model.run import Holder, Options, Run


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


def test_a_lease_that_a_pause_spared_is_reviewed_as_soon_as_the_loop_answers():
    now, calls, wakes = [100.0], [], []
    loop = SimpleNamespace(
        is_running=lambda: True, call_soon_threadsafe=lambda call, context: calls.append(call)
    )
    holder = Holder(lambda: now[0], lambda: wakes.append(now[0]))
    watch, run = LoopWatch(loop, 0, holder.clock, now[0]), Run(holder, Options("late"))
    watch.look(now[0], probe=True)
    watch.ping()
    watch.put_off(run)
    now[0] += 0.01
    calls.pop()()
    watch.look(now[0], probe=False)
    assert (wakes, list(holder.urgent)) == ([now[0]], [run])
