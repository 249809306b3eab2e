from datetime import UTC, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from session_watchdog.domain.periods import BARS, Axis, Period, milliseconds

NOW, HOUR = milliseconds("2026-01-05T12:00Z"), 3_600_000


@pytest.mark.parametrize(
    ("written", "hours_ago"),
    [
        ("24h", 24),
        ("1d12h", 36),
        ("3600", 1),
        ("2026-01-05", 14),
        ("2026-01-05 13:00", 1),
        ("2026-01-05T09:00:00.000Z", 3),
        ("2026-01-05T05:00-05:00", 2),
    ],
)
def test_a_moment_is_a_time_ago_or_a_time(written, hours_ago):
    zone = timezone(timedelta(hours=2))
    assert Period.parse(written, None, NOW, zone) == (NOW - hours_ago * HOUR, None)


@pytest.mark.parametrize("written", ["yesterday", "-1h", "1767614400", "inf", "01/02/2026", "nan"])
def test_what_is_neither_is_told_the_forms(written):
    with pytest.raises(ValueError, match=r"`until` is .* 24h"):
        Period.parse(None, written, NOW, UTC)


def test_a_period_that_runs_backwards_is_refused():
    with pytest.raises(ValueError, match="takes the longer one"):
        Period.parse("1h", "2h", NOW, UTC)


def test_an_open_incident_counts_from_its_opening_onwards():
    period = Period(10, 20)
    assert [period.holds(at, is_open=False) for at in (9, 10, 19, 20)] == [False, True, True, False]
    assert [period.holds(at, is_open=True) for at in (9, 20)] == [True, False]


@given(st.lists(st.integers(1, NOW), min_size=1), st.booleans())
def test_every_incident_of_a_period_has_the_bar_of_its_time(times, has_ends):
    axis = Axis.over(times, Period(min(times), max(times) + 1) if has_ends else Period(), NOW)
    for time in times:
        assert 0 <= time - axis.start_ms - axis.bar_of(time) * axis.step_ms < axis.step_ms


def test_an_old_open_incident_does_not_stretch_the_chart():
    axis = Axis.over([NOW - 900 * HOUR, NOW], Period(NOW - HOUR), NOW)
    assert (axis.step_ms, axis.bar_of(NOW - 900 * HOUR), axis.bar_of(NOW)) == (
        120_000,
        None,
        BARS - 1,
    )
