import time

from session_watchdog.util.wall_clock import now_as_text


def test_it_follows_the_clock_in_both_directions_and_rounds_down(monkeypatch):
    for ns, text in (
        (1_709_251_199_999_999_999, "2024-02-29T23:59:59.999Z"),
        (1_709_251_200_007_000_000, "2024-03-01T00:00:00.007Z"),
        (0, "1970-01-01T00:00:00.000Z"),
    ):
        monkeypatch.setattr(time, "time_ns", lambda ns=ns: ns)
        assert now_as_text() == text
