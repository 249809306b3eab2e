"""The two threads that wait on Redis, so that the thread which measures time never does."""

import queue
import random
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis

from agents_sdk._keeper.client import make_client
from agents_sdk._keeper.outbox import CHUNK_ITEMS_MAX
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.connecting import mend_for, problem_of
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.route import Route
from agents_sdk.wire.scripts import BEAT

_BELL_WAIT_SECONDS = 10
_SENTINEL_POLL_SECONDS_MAX = 1.0
_BACKOFF_SECONDS_MIN = 0.02
_BACKOFF_SECONDS_MAX = 1.0

Post = Callable[[str, Any], None]


class Link:
    """Posts `reply` for each chunk, `failure` for each try that fails, and `commands`."""

    def __init__(
        self, address: RedisAddress, keys: Keys, holder_id: str, lease: float, post: Post
    ) -> None:
        self._address = address
        self._meta, self._bell = keys.meta, keys("bell", holder_id)
        self._post = post
        # A lost reply, and the tries after it, must fit well within one lease.
        self._timeout = min(max(lease / 4, 1.0), 5.0)
        self._backoff_max = min(lease / 10, _BACKOFF_SECONDS_MAX)
        self._route = Route(address) if address.kind in ("sentinel", "cluster") else None
        self._polls_sentinel = address.kind == "sentinel"
        poll_every = min(max(lease / 10, 0.1), _SENTINEL_POLL_SECONDS_MAX)
        self._bell_wait = poll_every if self._polls_sentinel else _BELL_WAIT_SECONDS
        self._chunks: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._random = random.Random()
        self._listener: redis.Redis | None = None

    def send(self, chunk: str) -> None:
        self._chunks.put(chunk)

    def close(self) -> None:
        self._closed.set()
        self._chunks.put(None)
        _disconnect(self._listener)

    def run_sender(self) -> None:
        client: redis.Redis | None = None
        while (chunk := self._chunks.get()) is not None:
            failures = 0
            while not self._closed.is_set():
                try:
                    client = client or make_client(self._address, self._timeout, self._route)
                    self._post("reply", self._beat(client, chunk))
                    break
                except Exception as error:
                    failures += 1
                    # A connection that was dropped once, and came straight back, is no news.
                    if failures > 1:
                        self._post("failure", (problem_of(error), mend_for(self._address, error)))
                        self._back_off(failures)
        _disconnect(client)

    def _beat(self, client: Any, chunk: str) -> list[Any]:
        try:
            reply = client.evalsha(BEAT.sha, 1, self._meta, chunk)
        except redis.exceptions.NoScriptError:
            reply = client.eval(BEAT.source, 1, self._meta, chunk)
        return [reply[0].decode(), *reply[1:]]

    def run_listener(self) -> None:
        """Only a shortcut: every reply to a beat carries the same commands."""
        failures = 0
        while not self._closed.is_set():
            try:
                timeout = self._timeout + self._bell_wait
                client: Any = self._listener or make_client(self._address, timeout, self._route)
                self._listener = client
                # After a manual failover the old primary takes beats for a while, and only
                # Sentinel knows better. It is asked from here, where a delay holds up no beat.
                if self._polls_sentinel:
                    client.ask_the_way()
                if rung := client.blpop([self._bell], self._bell_wait):
                    self._post("commands", [rung[1]])
                    while more := client.lpop(self._bell, CHUNK_ITEMS_MAX):
                        self._post("commands", more)
                failures = 0
            except Exception:
                failures += 1
                self._back_off(failures)
        _disconnect(self._listener)

    def _back_off(self, failures: int) -> None:
        ceiling = min(_BACKOFF_SECONDS_MIN * 2 ** min(failures, 16), self._backoff_max)
        self._closed.wait(self._random.uniform(ceiling / 2, ceiling))


def _disconnect(client: redis.Redis | None) -> None:
    if client is not None:
        with suppress(Exception):
            client.close()
