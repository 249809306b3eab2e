"""Snapshots that take a link longer than any timeout. All connections share its bandwidth."""

import json
from types import SimpleNamespace

import pytest

from agents_sdk import SessionAborted, Watchdog
from agents_sdk._keeper import runner
from agents_sdk.wire.address import RedisAddress
from faults.proxy import Proxy
from session_watchdog.store import client
from session_watchdog.store.snapshots import read_snapshot
from support.event_log import EventLog
from support.waiting import until, wait_for

MEGABIT = 125_000
HANGS = """
    wd = Watchdog(lease=2)
    async def healthy():
        async with wd.session("healthy", idle=2) as s:
            while True:
                await asyncio.sleep(0.1)
                s.touch()
    async def hang(name, notes):
        try:
            async with wd.session(name) as s:
                s.note(**{f"note{n}": ["some words. " * 300] * 9 for n in range(notes)})
                with s.step("hangs", idle=0.3):
                    await asyncio.Event().wait()
        except SessionAborted:
            say("freed", name=name)
    async def main():
        task = asyncio.create_task(healthy())
        await asyncio.gather(*(hang(f"large-{n}", NOTES) for n in range(HANGS)))
        await hang("later", 0)
        task.cancel()
    asyncio.run(main())
"""


@pytest.fixture
def link(shared_redis):
    with Proxy(shared_redis.port) as link:
        link.bytes_a_second = MEGABIT
        link.url = f"redis://127.0.0.1:{link.port}"
        yield link


@pytest.mark.parametrize(("hangs", "notes"), [(1, 20), (10, 1)])
def test_uploads_hold_up_no_beat_and_finish_even_at_exit(stack, link, hangs, notes):
    source = HANGS.replace("NOTES", str(notes)).replace("HANGS", str(hangs))
    agent = stack.agent(source, env={"SESSION_WATCHDOG_REDIS_URL": link.url})
    stack.alerts.wait("session_aborted", sessionId="later")
    assert len(stack.alerts.of("snapshot_exported")) < hangs
    agent.finish()
    for name in (f"large-{number}" for number in range(hangs)):
        assert json.dumps(stack.snapshot(sessionId=name)).count("some words. ") == notes * 2_700
    assert stack.alerts.of(reason="process_silent") == stack.alerts.of(sessionId="healthy") == []
    assert "unwatched" not in agent.log


def test_a_snapshot_that_cannot_be_sent_before_the_exit_is_an_event(stack, link, monkeypatch):
    monkeypatch.setattr(runner, "FLUSH_UPLOADS_SECONDS_MAX", 1.5)
    with (
        Watchdog(link.url, namespace=stack.namespace, lease=2) as wd,
        pytest.raises(SessionAborted),
        wd.session("hung") as s,
    ):
        s.note(**{f"note{number}": ["some words. " * 300] * 9 for number in range(25)})
        with s.step("hangs", idle=0.3):
            wait_for(lambda: False)
    assert "process ended" in stack.alerts.wait("snapshot_failed", sessionId="hung")["summary"]


async def test_a_snapshot_is_read_back_over_a_link_too_slow_for_one_reply(
    idle_stack, link, monkeypatch
):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 1.0)
    snapshot = {"notes": "é" * 100_000}
    text = json.dumps(snapshot, ensure_ascii=False)
    idle_stack.client.hset(idle_stack.keys("snapshots"), "large", text)
    async with client.make_client(RedisAddress.parse(link.url)) as slow:
        assert (
            await read_snapshot(client.Namespace(slow, idle_stack.namespace), "large") == snapshot
        )


async def test_a_daemon_on_a_slow_link_works_off_its_backlogs(
    shared_redis, shared_broker, namespace, link, monkeypatch
):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.5)
    link.bytes_a_second = 8 * MEGABIT
    slow = SimpleNamespace(url=link.url, client=shared_redis.client)
    async with EventLog(slow, shared_broker, namespace) as log:
        report = {"kind": "ended", "incident": "unknown", "padding": "x" * 12_000}
        for _ in range(100):
            fields = {"holder": "web1", "v": 1, "about": "{}", "report": json.dumps(report)}
            log.client.xadd(log.keys("reports"), fields)
        await log.lead()
        await until(lambda: log.client.xlen(log.keys("reports")) < 100)
        log.client.delete(log.keys("reports"))
        log.append(130, summary="x" * 4_500)
        await log.start_relay()
        await until(lambda: log.sent)
