"""With the MQTT URL `none`, everything that follows the alerts reads them from Redis."""

import json

import pytest

from session_watchdog import subscribe
from support.event_log import EventLog, take
from support.servers import Process, free_port
from support.stack import COMMAND
from support.waiting import until, wait_for


async def test_subscribe_gets_each_event_once_and_in_order_across_a_loss_of_redis(bare_stack):
    redis = bare_stack.redis
    async with EventLog(redis, None, bare_stack.namespace) as log:

        def follow(**options):
            return subscribe("none", redis=redis.url, namespace=log.namespace, **options)

        async with follow() as before_any_daemon:
            await log.lead()
            log.append(2)
            assert [each.seq for each in await take(before_any_daemon, 2)] == [1, 2]
        async with follow() as new, follow(since=1) as replayed:
            log.append(600)
            assert [each.seq for each in await take(new, 600)] == list(range(3, 603))
            assert (await take(replayed, 1))[0].seq == 2
            await until(lambda: new.status.state == "online")
            redis.kill()
            await until(lambda: new.status.reason == "redis_unavailable")
            former = log.scanner.leadership.term
            redis.start()
            await until(lambda: log.scanner.leadership.term not in (None, former))
            log.append(sessionId="after")
            lost, after = await take(new, 2)
            assert (lost.type, after.session_id) == ("history_lost", "after")


async def test_subscribe_needs_redis_then():
    with pytest.raises(ValueError, match="only be read from Redis"):
        subscribe("none", redis=False)
    with pytest.raises(ConnectionError, match="cannot be used"):
        await anext(subscribe(" None", redis=f"redis://127.0.0.1:{free_port()}"))


def test_a_separate_notify_reports_the_daemon_s_death(bare_stack, webhook):
    stack, hook = bare_stack, webhook()
    daemon = stack.start_daemon()
    notify = stack.enter_context(Process(stack.folder, "notify"))
    flags = "--group-wait=0.1", "--group-interval=0.1"
    notify.spawn([*COMMAND, "notify", *flags, hook.url], stack.env)
    wait_for(lambda: "following" in notify.log, lambda: notify.log)
    daemon.kill()
    assert hook.wait("the watchdog is offline")["type"] == "failure"
    stack.start_daemon()
    assert hook.wait("online again")["type"] == "success"


def test_embedded_starts_only_redis(bare_stack):
    env = {"SESSION_WATCHDOG_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    daemon = bare_stack.start_daemon("--embedded", "--http=0", env=env, wait=False)
    try:
        wait_for(lambda: '"leading"' in daemon.log, lambda: daemon.log)
        findings = json.loads(bare_stack.cli("doctor", "--json", env=env).stdout)
        assert {each["result"] for each in findings} == {"ok"}
        assert list(bare_stack.folder.rglob("mosquitto*")) == []
    finally:
        assert daemon.terminate() == 0
