"""Beats that do not wait for each other's replies."""

from contextlib import ExitStack

import pytest

from agents_sdk import SessionAborted, Watchdog
from faults.proxy import Proxy
from support.waiting import wait_for


@pytest.fixture
def link(stack):
    with Proxy(stack.redis.port) as link:
        yield link


@pytest.fixture
def watchdog(stack, link):
    url = f"redis://127.0.0.1:{link.port}"
    with Watchdog(url, namespace=stack.namespace, interrupt=False) as watchdog:
        runner = watchdog._runner
        wait_for(lambda: watchdog.health().watched and runner._pipeline.line and runner._bell.line)
        yield watchdog


def test_a_stall_is_told_while_an_earlier_beat_has_no_reply(stack, link, watchdog, monkeypatch):
    monkeypatch.setattr("agents_sdk._keeper.beating.pipeline._KEEPING_UP_SECONDS", 600)
    watchdog._runner._link.patience = 600
    link.withholds_replies = True
    with watchdog.session("earlier"):
        wait_for(stack.live_sessions)
        with watchdog.session("hung", idle=0.1, observe=True, parent=False):
            stack.alerts.wait("deadlock_detected", sessionId="hung")
    link.withholds_replies = False
    link.break_connections()
    stack.alerts.wait("session_ended", sessionId="hung")


@pytest.mark.parametrize("fault", ["connections break", "scripts are flushed", "holder is lost"])
def test_nothing_is_lost_with_several_beats_under_way(stack, link, watchdog, fault):
    link.round_trip = 0.4
    chunks, names = watchdog._runner._keeper.outbox.chunks, []

    def open_another():
        names.append(f"s{len(names):04}")
        sessions.enter_context(watchdog.session(names[-1], parent=False))
        return len(chunks) >= 3

    with ExitStack() as sessions:
        wait_for(open_another)
        if fault == "connections break":
            link.break_connections()
        elif fault == "scripts are flushed":
            stack.client.script_flush()
        else:
            stack.client.delete(stack.keys("holder", watchdog._runner.holder.id))
        open_another()
        wait_for(lambda: sorted(stack.live_sessions()) == names)
    wait_for(lambda: not stack.live_sessions())
    assert stack.alerts.of("deadlock_detected") == []


def test_commands_come_by_the_bell_again_after_its_connection_broke(stack, link, watchdog):
    bell = watchdog._runner._bell
    before = bell.line
    link.break_connections()
    wait_for(lambda: bell.line not in (None, before))
    watchdog._runner._keeper._wants_inbox = lambda now: False
    with pytest.raises(SessionAborted), watchdog.session("hung", idle=0.1) as session:
        wait_for(lambda: session._run.stop)
        session.touch()
