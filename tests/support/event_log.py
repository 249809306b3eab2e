"""A scanner and a relay in the test's own loop, and a way to fill their event log."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from agents_sdk.wire import encode
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.judging.policy import Policy
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.scripts import Script
from session_watchdog import subscribe
from session_watchdog.daemon.relay.relay import Relay
from session_watchdog.daemon.scanner import Scanner
from session_watchdog.domain import events
from session_watchdog.mqtt.address import BrokerAddress
from session_watchdog.store.client import Namespace, close_client, make_client
from support.waiting import PATIENCE, until

_APPEND = (
    Script("session_watchdog.store", "common.lua").source
    + """
for _ = 1, tonumber(ARGV[2]) do
  local id = ARGV[5] ~= '' and ARGV[5]
    or redis.call('HGET', meta, 'epoch') .. '-' .. (redis.call('HGET', meta, 'seq') or 0)
  append_event(id, ARGV[3], ARGV[4])
end
"""
)


def append(client, namespace, count=1, type="deadlock_detected", id="", summary="Stuck.", **base):
    base = {**events.base(), "service": "support", "sessionId": "ticket", **base}
    head = encode(events.head(type, summary))
    client.eval(_APPEND, 1, Keys(namespace).meta, "", count, head, encode(base), id)


async def take(subscription, count):
    async with asyncio.timeout(2 * PATIENCE):
        return [await anext(subscription) for _ in range(count)]


class EventLog(AsyncExitStack):
    def __init__(self, redis, broker, namespace):
        super().__init__()
        self.redis, self.broker, self.namespace = redis, broker, namespace
        self.keys = Keys(namespace)
        self.client = self.enter_context(redis.client())

    async def lead(self):
        """Starts a scanner, which makes the epoch."""
        client = make_client(RedisAddress.parse(self.redis.url))
        self.push_async_callback(close_client, client)
        self.scanner = Scanner(Namespace(client, self.namespace), Policy)
        await self.enter_async_context(_running(self.scanner.run()))
        await until(lambda: self.scanner.leadership.term)
        return self

    async def start_relay(self, url=None):
        self.relay = Relay(self.scanner, BrokerAddress.parse(url or self.broker.url))
        self.relay_task = await self.enter_async_context(_running(self.relay.run()))

    def append(self, count=1, **fields):
        append(self.client, self.namespace, count, **fields)
        self.scanner.events_appended.set()

    def append_raw(self, payload):
        seq = self.client.hincrby(self.keys.meta, "seq")
        self.client.xadd(self.keys("events"), {"event": payload}, id=f"{seq}-0")

    @property
    def sent(self):
        return int(self.client.hget(self.keys.meta, "sent") or 0)

    def subscribe(self, **options):
        options = {"mqtt": self.broker.url, "redis": self.redis.url, **options}
        return subscribe(namespace=self.namespace, **options)


@asynccontextmanager
async def _running(work):
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=3)
        if not task.cancelled():
            task.result()
