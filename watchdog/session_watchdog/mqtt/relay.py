"""Publishes the event log. An event counts as sent only after the broker has acknowledged it."""

import asyncio
import json
import socket

import aiomqtt
import structlog

from agents_sdk.wire import encode
from session_watchdog import events
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.scanner import Scanner
from session_watchdog.store.client import REDIS_ERRORS
from session_watchdog.store.leader import Deposed
from session_watchdog.store.log import events_after, last_sent

_IN_FLIGHT_MAX = 20

log = structlog.get_logger()


class Relay:
    def __init__(self, scanner: Scanner, broker: BrokerAddress) -> None:
        self._scanner = scanner
        self._broker = broker
        self._namespace = scanner.namespace

    async def run(self) -> None:
        broker, status = self._broker, events.status_topic(self._namespace.name)
        while True:
            try:
                async with aiomqtt.Client(
                    broker.host,
                    broker.port,
                    username=broker.username,
                    password=broker.password,
                    will=aiomqtt.Will(status, encode({"state": "offline"}), qos=1, retain=True),
                    socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
                    max_concurrent_outgoing_calls=_IN_FLIGHT_MAX + 1,
                ) as client:
                    await client.publish(status, encode({"state": "online"}), qos=1, retain=True)
                    while True:
                        await self._publish_unsent(client)
            except (aiomqtt.MqttError, Deposed, *REDIS_ERRORS) as error:
                log.error("relay_interrupted", error=str(error))
                await asyncio.sleep(0.5)

    async def _publish_unsent(self, client: aiomqtt.Client) -> None:
        self._scanner.events_appended.clear()
        term, namespace = self._scanner.leadership.term, self._namespace
        batch = term and await events_after(namespace, await last_sent(namespace), _IN_FLIGHT_MAX)
        if not term or not batch:
            await self._scanner.events_appended.wait()
            return
        topics = [events.topic(namespace.name, json.loads(each.payload)) for each in batch]
        await asyncio.gather(
            *(client.publish(t, e.payload, qos=1) for t, e in zip(topics, batch, strict=True))
        )
        await term.mark_sent(batch[-1].seq)
