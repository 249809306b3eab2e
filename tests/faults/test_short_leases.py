"""A lease too short to wait out the link's timeout."""

import pytest

from agents_sdk import Watchdog
from faults.proxy import Proxy
from support.waiting import wait_for


@pytest.fixture
def link(stack):
    with Proxy(stack.redis.port) as link:
        yield link


@pytest.fixture
def long_timeout(monkeypatch):
    """Far past the lease, so that waiting it out could never pass by luck."""
    monkeypatch.setattr("agents_sdk._keeper.beating.link._TIMEOUT_SECONDS_MIN", 10)


@pytest.fixture
def watchdog(stack, link):
    url = f"redis://127.0.0.1:{link.port}"
    with Watchdog(url, namespace=stack.namespace, lease=1, interrupt=False) as watchdog:
        yield watchdog


def test_a_lost_reply_is_no_silence(long_timeout, stack, link, watchdog):
    with watchdog.session("healthy"):
        wait_for(lambda: stack.live_sessions() and watchdog.health().watched)
        link.lose_reply_to = b'"clock"'
        wait_for(lambda: link.lose_reply_to is None)
        stack.watched_for(1.5)
        assert stack.alerts.of() == []
        assert watchdog.health().watched


def test_a_link_slower_than_a_quarter_of_the_lease_works_and_doubles_nothing(stack, link, watchdog):
    with watchdog.session("healthy"):
        wait_for(stack.live_sessions)
        link.round_trip = 0.3
        with watchdog.session("hung", idle=0.2, observe=True):
            stack.alerts.wait("snapshot_exported", sessionId="hung")
        stack.watched_for(1.5)
        wait_for(lambda: stack.live_sessions() == ["healthy"])
        assert len(stack.alerts.of("deadlock_detected")) == 1
        assert watchdog.health().watched
