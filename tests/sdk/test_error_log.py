from types import SimpleNamespace

import pytest

from agents_sdk._keeper.error_log import LINES_A_MINUTE_MAX, REPEAT_SECONDS, ErrorLog
from support.waiting import wait_for


@pytest.fixture
def log():
    log = SimpleNamespace(now=0.0, lines=[])
    errands = SimpleNamespace(log=lambda level, message, error: log.lines.append(error))
    log.errors = ErrorLog(errands, lambda: log.now)
    return log


def test_an_error_that_differs_only_in_an_id_is_repeated_once_an_hour(log):
    for second in range(REPEAT_SECONDS + 60):
        log.now = second
        log.errors.bug(KeyError(f"run 9f2c{second}"))
    assert [each.args[0] for each in log.lines] == ["run 9f2c0", f"run 9f2c{REPEAT_SECONDS}"]


def test_errors_past_the_rate_wait_their_turn(log):
    errors = [ValueError("x" * length) for length in range(LINES_A_MINUTE_MAX + 3)]
    for error in errors:
        log.errors.bug(error)
    assert log.lines == errors[:LINES_A_MINUTE_MAX]
    log.now = 60
    log.errors.flush()
    assert log.lines == errors


def test_the_keeper_logs_each_kind_of_command_that_it_cannot_read(wd, operator, caplog):
    with wd.session() as s:
        bell = operator.keys("bell", s.run_id.partition("-")[0])
        operator.client.rpush(bell, "not JSON", "not JSON", "{}", "{}", "[]")

        def logged():
            return sorted(each.exc_info[0].__name__ for each in caplog.records if each.exc_info)

        wait_for(lambda: "TypeError" in logged() and len(logged()) >= 3)
    assert logged() == ["JSONDecodeError", "KeyError", "TypeError"]
