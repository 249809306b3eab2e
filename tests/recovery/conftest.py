"""The SDK in the test's own process, judged by one real daemon for all of these tests."""

import os
from contextlib import ExitStack

import pytest

from abort.test_ownership import pools, pulse  # noqa: F401
from support.stack import Stack
from support.waiting import wait_for


@pytest.fixture(scope="session")
def watched(tmp_path_factory, shared_redis, shared_broker):
    folder, namespace = tmp_path_factory.mktemp("recovery"), f"recovery-{os.urandom(4).hex()}"
    with Stack(folder, shared_redis, shared_broker, namespace) as stack:
        stack.start_daemon()
        yield stack


@pytest.fixture
def make_watchdog(watched):
    with ExitStack() as made:
        yield lambda **options: made.enter_context(watched.watchdog(**options))


@pytest.fixture
def wd(make_watchdog):
    return make_watchdog(abort_grace=20)


@pytest.fixture
def story(watched):
    """Waits for a session's incidents to end, and gives how each did."""

    def outcomes(session, count):
        def found():
            events = watched.alerts.of(runId=session.run_id)
            types = (each["type"] for each in events)
            told = [
                each for each in types if not each.startswith(("snapshot", "deadlock", "stall"))
            ]
            return told if len(told) >= count else None

        return wait_for(found, lambda: str(watched.alerts.of(runId=session.run_id)))

    return outcomes
