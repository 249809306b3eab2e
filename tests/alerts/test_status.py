import dataclasses
import subprocess

import pytest

from session_watchdog.daemon.relay.backlog import Backlog
from support.event_log import append
from support.servers import program
from support.waiting import until, wait_for


def story(alerts):
    return [(each["state"], each["reason"]) for each in list(alerts.statuses)]


def test_a_clean_stop_and_a_kill_both_leave_offline(stack):
    assert stack.daemon.terminate() == 0
    wait_for(lambda: stack.alerts.state == "offline")
    stack.start_daemon().kill()
    wait_for(lambda: stack.alerts.state == "offline")
    assert story(stack.alerts) == [
        ("online", None),
        ("offline", "stopped"),
        ("online", None),
        ("offline", "connection_lost"),
    ]


def test_a_standby_says_nothing_and_leaves_no_will(stack):
    leader, standby = stack.daemon, stack.start_daemon(wait=False)
    wait_for(lambda: "standing_by" in standby.log)
    standby.kill()
    append(stack.client, stack.namespace)
    stack.alerts.wait("deadlock_detected")
    assert "broker_connected" not in standby.log
    assert [(each["state"], each["pid"]) for each in stack.alerts.statuses] == [
        ("online", leader.pid)
    ]


def test_the_leader_corrects_a_former_leaders_will(stack):
    former = stack.daemon
    former.pause()
    leader = stack.start_daemon(wait=False)
    wait_for(lambda: stack.alerts.statuses[-1]["pid"] == leader.pid)
    former.kill()
    wait_for(lambda: ("offline", "connection_lost") in story(stack.alerts))
    wait_for(lambda: stack.alerts.state == "online")
    assert stack.alerts.statuses[-1]["pid"] == leader.pid


def test_a_daemon_that_starts_without_redis_says_so(private_stack):
    stack = private_stack
    stack.redis.kill()
    stack.env["SESSION_WATCHDOG_REDIS_URL"] = stack.redis.url.replace("//", "//:hunter2@")
    stack.watch_clock = lambda: 0
    stack.start_daemon(wait=False)
    wait_for(lambda: stack.alerts.statuses)
    assert story(stack.alerts) == [("degraded", "redis_unavailable")]
    assert "hunter2" not in str(stack.alerts.statuses)


async def test_while_redis_is_away_the_status_is_degraded_and_then_a_new_log_begins(
    private_log, listen
):
    log = await private_log()
    alerts = listen(log)
    await log.start_relay()
    log.append(5)
    await until(lambda: log.sent == 5)
    log.redis.kill()
    await until(lambda: alerts.state == "degraded")
    assert alerts.statuses[-1]["reason"] == "redis_unavailable"
    log.redis.start()
    lost = await alerts.until("history_lost")
    await until(lambda: alerts.state == "online" and alerts.statuses[-1]["epoch"] == lost["epoch"])
    assert lost["seq"] == 1
    assert "offline" not in dict(story(alerts))


async def test_a_term_that_is_over_sends_nothing_more(log):
    over = dataclasses.replace(log.scanner.leadership.term)
    backlog = Backlog(log.scanner, over)
    log.append()
    assert (await backlog._read(), list(backlog.messages)) == (False, [])


async def test_a_status_that_someone_else_wrote_is_put_right(log, listen):
    alerts = listen(log)
    await log.start_relay()
    await until(lambda: alerts.state == "online")
    topic = f"watchdog/{log.namespace}/status"
    where = ["-h", "127.0.0.1", "-p", str(log.broker.port), "-t", topic]
    subprocess.run([program("mosquitto_pub"), *where, "-r", "-m", '{"state":5}'], check=True)
    await until(lambda: len(alerts.statuses) == 3)
    assert alerts.state == "online"


@pytest.mark.parametrize("first_back", ["redis", "daemon"])
def test_a_redis_that_was_wiped_while_no_daemon_ran_is_announced_once(private_stack, first_back):
    stack = private_stack
    stack.start_daemon()
    stack.watched_for(0.3)
    assert stack.alerts.of() == []
    former = stack.alerts.statuses[-1]["epoch"]

    stack.daemon.kill()
    stack.redis.kill()
    if first_back == "redis":
        stack.redis.start()
    stack.watch_clock = lambda: 0
    stack.start_daemon(wait=False)
    del stack.watch_clock
    if first_back == "daemon":
        wait_for(lambda: stack.alerts.state == "degraded")
        stack.redis.start()
    lost = stack.alerts.wait("history_lost")
    assert lost["epoch"] != former
    stack.watched_for(0.3)
    assert stack.client.xlen(stack.keys("events")) == 1
