"""Simulated holders. They skip the keeper, and beat through the real `Outbox` and script."""

import os
import time
from collections import deque

import redis

from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring.limits import floor_ms
from agents_sdk._keeper.settings import Settings
from agents_sdk.wire import NAMESPACE_VARIABLE, REDIS_URL_VARIABLE, encode
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.scripts import BEAT
from benchmarks.options import LIMIT_SECONDS

# A keeper renews a lease as it comes due, to the limit after a touch of up to a second before.
_RENEWAL_MS = (LIMIT_SECONDS - 1) * 1000


class SimulatedHolder:
    def __init__(self, service, session_ids, lease):
        self.outbox = Outbox(os.urandom(8).hex(), Settings(service, lease, 5, False).hello)
        self._deadlines = deque()
        now_ms = floor_ms(time.monotonic())
        for number, id in enumerate(session_ids, start=1):
            deadline_ms = now_ms + 1 + _RENEWAL_MS * number // len(session_ids)
            record = {"id": id, "openedAt": now_ms, "step": "call_model"}
            self.outbox.file(number, deadline_ms, encode(record))
            self._deadlines.append((deadline_ms, number))

    def beat(self):
        now_ms, deadlines = floor_ms(time.monotonic()), self._deadlines
        while deadlines[0][0] <= now_ms:
            deadline_ms, number = deadlines.popleft()
            deadline_ms = max(deadline_ms + _RENEWAL_MS, now_ms + 1)
            self.outbox.renew(number, deadline_ms)
            deadlines.append((deadline_ms, number))
        self.outbox.beat(now_ms)


class Wires:
    """One chunk in flight on each connection, as for real holders: nothing is pipelined."""

    def __init__(self, count):
        client = redis.Redis.from_url(os.environ[REDIS_URL_VARIABLE], protocol=2)
        self._meta = Keys(os.environ[NAMESPACE_VARIABLE]).meta
        client.script_load(BEAT.source)
        self._connections = [client.connection_pool.make_connection() for _ in range(count)]
        for connection in self._connections:
            connection.connect()

    def send_next_chunks(self, holders):
        pairs = list(zip(holders, self._connections[: len(holders)], strict=True))
        for holder, connection in pairs:
            text = holder.outbox.chunks.popleft().text
            connection.send_command("EVALSHA", BEAT.sha, 1, self._meta, text)
        for _, connection in pairs:
            if (answer := connection.read_response()[0]) != b"ok":
                raise RuntimeError(f"Redis has forgotten a live holder: it answered {answer!r}.")
