import asyncio
import json
import signal

import pytest

from session_watchdog.mqtt import visit
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.mqtt.probe import check_broker
from session_watchdog.store.log import SET_ASIDE_BYTES_MAX, SET_ASIDE_MAX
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
    monkeypatch.setattr(visit, "ROUNDS_UNANSWERED_MAX", 3)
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


async def test_a_refused_event_is_kept_and_is_not_overtaken(private_log, listen, tmp_path):
    rights = tmp_path / "acl"
    rights.write_text(
        "topic read #\ntopic write watchdog/+/status\ntopic write watchdog/+/+/ok/+\n"
    )
    log = await private_log(OPEN, f"acl_file {rights}", "log_type all")
    alerts = listen(log)
    log.append(2, service="ok")
    log.append(1, service="denied")
    log.append(60, service="ok")
    await log.start_relay()
    await until(lambda: alerts.state == "degraded" and log.broker.log.count("Denied PUBLISH") >= 3)
    assert (alerts.statuses[-1]["reason"], log.sent) == ("publish_refused", 2)
    problem = await check_broker(BrokerAddress.parse(log.broker.url), log.namespace)
    assert "event 3 (not authorized)" in problem
    assert f"write watchdog/{log.namespace}/#" in problem

    rights.write_text("topic readwrite #\n")
    log.broker.popen.send_signal(signal.SIGHUP)
    await until(lambda: log.sent == 63 and alerts.of(seq=63) and alerts.state == "online")
    assert numbers(alerts) == list(range(1, 64))


async def test_a_refusal_that_nothing_foretold_loses_and_doubles_nothing(
    private_log, listen, tmp_path
):
    rights = tmp_path / "acl"
    rights.write_text("topic readwrite #\ntopic deny watchdog/+/+/+/denied\n")
    log = await private_log(OPEN, f"acl_file {rights}")
    alerts = listen(log)
    log.append(2, sessionId="a-longer-name")
    log.append(1, sessionId="denied")
    log.append(60)
    await log.start_relay()
    await until(lambda: alerts.state == "degraded")
    rights.write_text("topic readwrite #\n")
    log.broker.popen.send_signal(signal.SIGHUP)
    await until(lambda: log.sent == 63 and alerts.of(seq=63) and alerts.state == "online")
    assert sorted(numbers(alerts)) == list(range(1, 64))


async def test_when_all_were_refused_all_follow_in_order(private_log, listen, tmp_path):
    rights = tmp_path / "acl"
    rights.write_text("topic read #\ntopic write watchdog/+/status\n")
    log = await private_log(OPEN, f"acl_file {rights}")
    alerts = listen(log)
    await log.start_relay()
    log.append(100)
    await until(lambda: alerts.state == "degraded")
    rights.write_text("topic readwrite #\n")
    log.broker.popen.send_signal(signal.SIGHUP)
    await until(lambda: alerts.of(seq=100))
    assert numbers(alerts) == list(range(1, 101))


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
