import asyncio
import dataclasses
import json
import subprocess
import sys

import aiomqtt
import pytest

from session_watchdog import Event, subscribe
from session_watchdog.subscriber import feed, replay
from support.event_log import take
from support.servers import free_port
from support.waiting import until

DEFAULT_BROKER = "allow_anonymous true"


def numbers(events):
    return [each.seq for each in events]


async def publish(log, *payloads):
    async with aiomqtt.Client("127.0.0.1", log.broker.port) as client:
        for each in payloads:
            text = each if isinstance(each, bytes) else json.dumps(each)
            await client.publish(f"watchdog/{log.namespace}/type/service/session", text, qos=1)


def bare(seq, epoch="a", **fields):
    return {"id": f"{epoch}{seq}", "epoch": epoch, "seq": seq, "type": "stall_warning", **fields}


async def test_a_subscriber_gets_typed_events_from_now_on(log, monkeypatch):
    monkeypatch.setenv("SESSION_WATCHDOG_MQTT_URL", log.broker.url)
    monkeypatch.setenv("SESSION_WATCHDOG_REDIS_URL", log.redis.url)
    monkeypatch.setenv("SESSION_WATCHDOG_NAMESPACE", log.namespace)
    await log.start_relay()
    log.append(3)
    await until(lambda: log.sent == 3)
    async with subscribe() as events:
        log.append(reason="no_progress", labels={"team": "a"}, inactiveDurationMs=7)
        (event,) = await take(events, 1)
    assert isinstance(event, Event)
    assert (event.seq, event.session_id, event.reason) == (4, "ticket", "no_progress")
    assert (event.labels, event.inactive_duration_ms, event.cycle) == ({"team": "a"}, 7, ())
    assert event.time.utcoffset().total_seconds() == 0
    assert event in {event}
    with pytest.raises(dataclasses.FrozenInstanceError):
        event.seq = 1


async def test_a_slow_consumer_gets_a_whole_burst_through_a_default_broker(
    private_log, monkeypatch
):
    monkeypatch.setattr(feed, "MESSAGES_MAX", 1_000)
    log = await private_log(DEFAULT_BROKER)
    await log.start_relay()
    async with log.subscribe() as events:
        log.append(10_000)
        await until(lambda: log.sent == 10_000, timeout=90)
        assert len(events._feed) <= 1_000
        got = await take(events, 10_000)
        log.append()
        got += await take(events, 1)
    assert numbers(got) == list(range(1, 10_002))
    assert {each.type for each in got} == {"deadlock_detected"}


async def test_a_broker_killed_in_a_burst_costs_no_event(private_log):
    log = await private_log(DEFAULT_BROKER)
    await log.start_relay()
    async with log.subscribe() as events:
        log.append(10_000)
        got = await take(events, 100)
        log.broker.kill()
        assert log.sent < 10_000
        log.broker.start()
        got += await take(events, 9_900)
        await until(lambda: log.sent == 10_000, timeout=90)
        log.append()
        got += await take(events, 1)
    assert numbers(got) == list(range(1, 10_002))
    assert {each.type for each in got} == {"deadlock_detected"}


async def test_a_lost_tail_comes_from_redis_with_no_later_message(log, listen):
    alerts = listen(log)
    await log.start_relay()
    await until(lambda: alerts.state == "online")
    log.relay_task.cancel()
    await until(log.relay_task.done)
    async with log.subscribe() as events:
        log.append(2)
        log.append_raw(b"not an event")
        log.append()
        assert numbers(await take(events, 3)) == [1, 2, 4]


async def test_since_replays_and_goes_on_live(log):
    await log.start_relay()
    log.append(1_200)
    await until(lambda: log.sent == 1_200)
    async with log.subscribe(since=7) as events:
        log.append(2)
        assert numbers(await take(events, 1_195)) == list(range(8, 1_203))


async def test_since_tells_of_what_the_log_no_longer_holds(log):
    log.append(10)
    log.client.xtrim(log.keys("events"), maxlen=2, approximate=False)
    async with log.subscribe(since=3) as events:
        lost, *rest = await take(events, 3)
    assert (lost.type, lost.seq, lost.raw["missed"]) == ("history_lost", 8, 5)
    assert numbers(rest) == [9, 10]


async def test_since_past_the_end_means_that_the_log_began_again(log):
    log.append(2)
    async with log.subscribe(since=500) as events:
        lost, *rest = await take(events, 3)
    assert (lost.type, numbers(rest)) == ("history_lost", [1, 2])


@pytest.mark.parametrize("has_dump", [False, True])
async def test_a_new_epoch_is_followed_from_its_start(private_log, has_dump):
    log = await private_log()
    await log.start_relay()
    async with log.subscribe() as events:
        log.append(3)
        if has_dump:
            log.client.save()
        log.append(4)
        log.append(id="made-again")
        before = await take(events, 8)
        log.broker.kill()  # So that only Redis can tell.
        log.redis.kill()
        log.redis.start()
        await until(lambda: (t := log.scanner.leadership.term) and t.epoch != before[0].epoch)
        log.append(id="made-again")
        log.append(20)
        lost, *after = await take(events, 21)
    first = 4 if has_dump else 1
    assert (lost.type, lost.seq, "missed" in lost.raw) == ("history_lost", first, False)
    assert numbers(after) == list(range(first + 2, first + 22))


async def test_a_gap_waits_for_a_redis_that_is_briefly_away(private_log, caplog, monkeypatch):
    monkeypatch.setattr(replay, "PATIENCE_SECONDS", 600)
    log = await private_log()
    epoch = log.scanner.leadership.term.epoch
    async with log.subscribe(since=0) as events:
        log.append()
        await publish(log, bare(1, epoch), bare(1, epoch))
        await take(events, 1)
        log.append()
        await publish(log, bare(3, epoch))
        await take(events, 2)
        log.append(2)
        log.client.execute_command("ACL", "SETUSER", "default", "-xrange")
        await publish(log, bare(6, epoch))
        taking = asyncio.create_task(take(events, 1))
        await until(lambda: "cannot be replayed" in caplog.text)
        log.client.execute_command("ACL", "SETUSER", "default", "+xrange")
        assert [(each.seq, each.type) for each in await taking] == [(4, "deadlock_detected")]


@pytest.mark.parametrize("redis", ["off", "away", "unrelated"])
async def test_without_its_redis_it_drops_duplicates_and_tells_of_gaps(log, redis):
    urls = {"off": False, "away": f"redis://127.0.0.1:{free_port()}", "unrelated": log.redis.url}
    async with log.subscribe(redis=urls[redis]) as events:
        log.append(20)
        await publish(log, bare(5), bare(6), bare(5), b"junk", bare(9), bare(1, "b"), bare(9))
        await publish(log, bare(2, "b"))
        got = await take(events, 7)
    assert [(e.epoch, e.seq, e.type == "history_lost") for e in got] == [
        ("a", 5, False),
        ("a", 6, False),
        ("a", 8, True),
        ("a", 9, False),
        ("b", 0, True),
        ("b", 1, False),
        ("b", 2, False),
    ]
    assert got[2].raw["missed"] == 2


async def test_since_does_not_replay_an_unrelated_redis(log, private_log, caplog):
    other = await private_log()
    other.append(9, service="stranger")
    log.append(2)
    await log.start_relay()
    await until(lambda: log.sent == 2)
    async with log.subscribe(redis=other.redis.url, since=0) as events:
        log.append()
        got = [*await take(events, 2)]
    assert [(e.type, e.seq) for e in got] == [("history_lost", 2), ("deadlock_detected", 3)]
    assert "does not hold this broker's events" in caplog.text


async def test_it_reconnects_with_the_broker_alone(private_log, caplog):
    caplog.set_level("INFO", "session_watchdog")
    log = await private_log()
    async with log.subscribe(redis=False) as events:
        log.broker.kill()
        await until(lambda: "refused the connection" in caplog.text)
        log.broker.start()
        await until(lambda: "Connected to the MQTT broker" in caplog.text)
        await publish(log, bare(1))
        assert numbers(await take(events, 1)) == [1]


async def test_what_a_later_release_adds_is_tolerated(log):
    news = bare(1, type="new", reason="novel", schemaVersion=2, more=[1], pid="x", time=5)
    async with log.subscribe(redis=False) as events:
        await publish(log, news)
        (event,) = await take(events, 1)
    assert (event.type, event.reason, event.pid, event.time) == ("new", "novel", None, None)
    assert event.raw == news


async def test_cancelled_waits_lose_nothing(log):
    log.append(1_500)
    got = []
    async with log.subscribe(since=0) as events:
        for turns in range(10**6):
            waiting = asyncio.ensure_future(anext(events))
            for _ in range(turns % 200):
                if not waiting.done():
                    await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
            got += [] if waiting.cancelled() else [waiting.result()]
            if len(got) >= 600:
                break
        got += await take(events, 900)
    assert numbers(got) == list(range(1, 1_501))


async def test_breaking_out_of_a_plain_loop_leaves_nothing_running(log):
    log.append()
    before = asyncio.all_tasks()
    async for event in log.subscribe(since=0):
        assert event.seq == 1
        break
    await until(lambda: asyncio.all_tasks() <= before)


async def test_a_broker_that_is_not_there_is_an_error_at_the_start():
    with pytest.raises(ConnectionError, match=r"refused the connection.*Start it"):
        async with subscribe(f"mqtt://127.0.0.1:{free_port()}", redis=False):
            pass


@pytest.mark.parametrize(
    "options",
    [{"since": -1}, {"since": "3"}, {"since": True}, {"namespace": ""}, {"mqtt": "tcp://host"}],
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises(ValueError, match=r"Give|Start it with"):
        subscribe(**options)


def test_importing_the_package_loads_no_client():
    code = "import sys, session_watchdog; print({'aiomqtt', 'redis', 'asyncio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
