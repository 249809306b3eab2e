import asyncio
import json
import re
import signal
from urllib.parse import unquote

import pytest

from session_watchdog.daemon.relay import relay_connection
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.mqtt.probe import check_broker
from session_watchdog.store.event_log import SET_ASIDE_BYTES_MAX, SET_ASIDE_MAX
from support.strict_broker import (
    HANG_UP,
    QUOTA_EXCEEDED,
    TOPIC_NAME_INVALID,
    UNSPECIFIED_ERROR,
    start_strict_broker,
)
from support.waiting import until

OPEN = "allow_anonymous true"


def numbers(alerts):
    return [each["seq"] for each in list(alerts.events)]


async def test_a_backlog_goes_out_in_order_and_once(log, listen):
    alerts = listen(log)
    log.append(1_200)
    await log.start_relay()
    await until(lambda: log.sent == 1_200 and len(alerts.events) >= 1_200)
    assert numbers(alerts) == list(range(1, 1_201))


async def test_a_paused_broker_is_noticed_and_nothing_counts_as_sent(
    private_log, listen, monkeypatch
):
    log = await private_log()
    alerts = listen(log)
    await log.start_relay()
    await until(lambda: alerts.state == "online")
    monkeypatch.setattr(relay_connection, "ROUNDS_UNANSWERED_MAX", 3)
    log.broker.pause()
    log.append(50)
    await until(lambda: log.relay.problem)
    assert "stopped answering" in log.relay.problem
    assert log.sent == 0

    monkeypatch.undo()
    log.broker.resume()
    await until(lambda: log.sent == 50 and alerts.of(seq=50) and alerts.state == "online")
    assert list(dict.fromkeys(numbers(alerts))) == list(range(1, 51))


async def test_events_wait_for_a_broker_that_is_down(private_log):
    log = await private_log()
    log.broker.kill()
    await log.start_relay()
    log.append(3)
    await until(lambda: log.relay.problem)
    assert ("refused the connection" in log.relay.problem, log.sent) == (True, 0)
    log.broker.start()
    await until(lambda: log.sent == 3)


@pytest.mark.parametrize("denied", [{"service": "denied"}, {"sessionId": "denied"}])
async def test_refused_events_hold_up_no_other_and_follow_even_after_a_restart(
    private_log, listen, tmp_path, denied
):
    rights = tmp_path / "acl"
    rights.write_text(
        "topic readwrite #\ntopic deny watchdog/+/+/denied/+\ntopic deny watchdog/+/+/+/denied\n"
    )
    log = await private_log(OPEN, f"acl_file {rights}")
    alerts = listen(log)
    log.append(2)
    log.append(600, **denied)
    log.append(60)
    await log.start_relay()
    await until(lambda: log.sent == 662 and alerts.of(seq=662) and alerts.state == "degraded")
    others = [1, 2, *range(603, 663)]
    assert (numbers(alerts), alerts.statuses[-1]["reason"]) == (others, "publish_refused")
    problem = await check_broker(BrokerAddress.parse(log.broker.url), log.namespace)
    assert "event 3 (not authorized)" in problem
    assert f"write watchdog/{log.namespace}/#" in problem

    log.relay_task.cancel()
    await asyncio.wait([log.relay_task])
    rights.write_text("topic readwrite #\n")
    log.broker.popen.send_signal(signal.SIGHUP)
    await log.start_relay()
    await until(lambda: alerts.of(seq=602) and not log.client.exists(log.keys("refused")))
    await until(lambda: alerts.state == "online")
    assert numbers(alerts) == [*others, *range(3, 603)]


async def test_a_refused_event_that_the_log_drops_is_announced_as_lost(
    private_log, listen, tmp_path
):
    rights = tmp_path / "acl"
    rights.write_text("topic readwrite #\ntopic deny watchdog/+/+/+/denied\n")
    log = await private_log(OPEN, f"acl_file {rights}")
    alerts = listen(log)
    log.append(3, sessionId="denied")
    log.append()
    await log.start_relay()
    await until(lambda: log.sent == 4)
    log.client.xtrim(log.keys("events"), 1, approximate=False)

    def lost():
        """A retry may be under way as they go, and then they are announced in two parts."""
        summaries = (each["summary"] for each in alerts.of("history_lost"))
        return sum(int(re.search(r"dropped (\d+) events", each)[1]) for each in summaries)

    await until(lambda: lost() >= 3 and alerts.state == "online")
    assert lost() == 3


@pytest.mark.parametrize("answer", [HANG_UP, TOPIC_NAME_INVALID])
async def test_a_topic_too_long_for_the_broker_is_shortened(log, listen, answer):
    alerts = listen(log)
    names = ["x" * 255 + "a", "x" * 255 + "b", "語" * 85, "ticket"]
    for name in names:
        log.append(sessionId=name)
    log.append(sessionId="語" * 85, service="語" * 85)
    refusals = await start_strict_broker(log, lambda topic: len(topic) > 256 and answer)
    await until(lambda: log.sent == 5 and alerts.of(seq=5) and alerts.state == "online")
    assert [each["sessionId"] for each in alerts.events] == [*names, "語" * 85]
    assert not any("cut" in each for each in alerts.events)
    assert len({*alerts.topics}) == 5 and alerts.topics[3].endswith("/support/ticket")
    assert unquote(alerts.topics[2], errors="strict").rpartition("/")[2].startswith("語語")
    assert len(refusals) == 2


async def test_a_broker_that_takes_long_topics_gets_them_whole(log, listen):
    alerts = listen(log)
    log.append(sessionId="x" * 256)
    await log.start_relay()
    await until(lambda: alerts.events)
    assert alerts.topics[0].endswith("/" + "x" * 256)


@pytest.mark.parametrize("answer", [HANG_UP, UNSPECIFIED_ERROR, QUOTA_EXCEEDED])
async def test_an_event_that_never_passes_holds_up_no_other(log, listen, answer, monkeypatch):
    monkeypatch.setattr(relay_connection, "ROUND_SECONDS", 0.02)
    alerts, bad = listen(log), {"bad"}
    log.append(sessionId="bad")
    log.append(30)
    await start_strict_broker(log, lambda topic: topic.rpartition("/")[2] in bad and answer)
    await until(lambda: log.sent == 31 and alerts.of(seq=31) and alerts.state == "degraded")
    assert sorted({*numbers(alerts)}) == list(range(2, 32))
    bad.clear()
    await until(lambda: alerts.of(seq=1) and alerts.state == "online")


async def test_when_all_were_refused_all_follow_in_order(private_log, listen, tmp_path):
    rights = tmp_path / "acl"
    rights.write_text("topic read #\ntopic write watchdog/+/status\n")
    log = await private_log(OPEN, f"acl_file {rights}")
    alerts = listen(log)
    await log.start_relay()
    log.append(100)
    await until(
        lambda: alerts.state == "degraded" and len(log.relay._backlog.refused.numbers) == 100
    )
    assert log.sent == 0
    rights.write_text("topic readwrite #\n")
    log.broker.popen.send_signal(signal.SIGHUP)
    await until(lambda: "Reloading" in log.broker.log)
    log.append()
    await until(lambda: alerts.of(seq=101))
    assert numbers(alerts) == list(range(1, 102))


@pytest.mark.parametrize("limit", ["max_packet_size 2000", "message_size_limit 2000"])
async def test_an_event_too_large_for_the_broker_goes_out_cut(private_log, listen, limit):
    log = await private_log(OPEN, limit)
    alerts = listen(log)
    log.append(summary="x" * 5_000, labels={"a": "b"})
    log.append()
    await log.start_relay()
    await until(lambda: log.sent == 2 and {*numbers(alerts)} == {1, 2} and alerts.state == "online")
    assert numbers(alerts) == [1, 2]
    cut, whole = alerts.events
    assert (cut["cut"], cut["sessionId"], cut["summary"]) == (True, "ticket", "x" * 120)
    assert cut.keys() - whole.keys() == {"cut"}


async def test_an_event_too_large_even_when_cut_is_set_aside(private_log, listen):
    log = await private_log(OPEN, "max_packet_size 1000")
    alerts = listen(log)
    log.append(sessionId="語" * 85)
    log.append()
    await log.start_relay()
    await until(lambda: log.sent == 2 and alerts.events and log.client.llen(log.keys("set-aside")))
    assert numbers(alerts) == [2]


async def test_malformed_events_are_set_aside_within_a_bound(log, listen):
    alerts = listen(log)
    sound = {"id": "a", "epoch": "e", "type": "t", "seq": 1}
    log.append_raw(json.dumps({**sound, "service": "語" * 10_000}))
    log.append_raw(json.dumps({**sound, "seq": 2, "sessionId": 7}))
    log.append_raw(json.dumps(sound))
    for payload in (b"", b"\xff", b"[]", b"{}", b"[" * 100_000, *[b"x" * 9_000] * 150):
        log.append_raw(payload)
    log.append()
    await log.start_relay()
    await until(lambda: alerts.events and log.sent == 159)
    await until(lambda: (log.client.lindex(log.keys("set-aside"), -1) or b"").startswith(b"158 "))
    assert (numbers(alerts), log.client.llen(log.keys("set-aside"))) == ([159], SET_ASIDE_MAX)
    assert log.client.lindex(log.keys("set-aside"), -1) == b"158 " + b"x" * SET_ASIDE_BYTES_MAX


async def test_a_broker_that_speaks_only_the_older_protocol_gets_the_events(log, listen):
    async def pipe(reader, writer):
        while data := await reader.read(65_536):
            writer.write(data)
        writer.close()

    async def old_broker(reader, writer):
        hello = await reader.readuntil(b"MQTT") + await reader.readexactly(1)
        if hello[-1] == 5:
            writer.write(b"\x20\x02\x00\x01")  # CONNACK: unacceptable protocol version.
            await reader.read()
            writer.close()
            return
        from_broker, to_broker = await asyncio.open_connection("127.0.0.1", log.broker.port)
        to_broker.write(hello)
        await asyncio.gather(pipe(reader, to_broker), pipe(from_broker, writer))

    alerts = listen(log)
    server = await asyncio.start_server(old_broker, "127.0.0.1", 0)
    log.callback(server.close)
    await log.start_relay(f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    log.append(50)
    await until(lambda: log.sent == 50 and alerts.of(seq=50))
    assert numbers(alerts) == list(range(1, 51))
