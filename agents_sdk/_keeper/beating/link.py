"""The threads that wait on Redis, so that the thread which measures time never does."""

from __future__ import annotations

import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agents_sdk._keeper.beating.client import make_client, open_connection
from agents_sdk._keeper.beating.end_notices import EndNotices
from agents_sdk._keeper.beating.outbox import CHUNK_ITEMS_MAX
from agents_sdk._model.run import Holder
from agents_sdk._util.callback_threads import THREAD_PREFIX
from agents_sdk.wire.address import Node, RedisAddress
from agents_sdk.wire.connecting import cause_of, mend_for, problem_of
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.lazy_redis import redis
from agents_sdk.wire.route import Route
from agents_sdk.wire.scripts import BEAT, ENDED, Script

_TIMEOUT_SECONDS_MIN = 1.0
_TIMEOUT_SECONDS_MAX = 5.0
_BYTES_A_SECOND_MIN = 4_096
_BELL_WAIT_SECONDS = 10
_FIRST_BEAT_WAIT_SECONDS = 0.5
_SENTINEL_POLL_SECONDS_MAX = 1.0
_BACKOFF_SECONDS_MIN = 0.02
_BACKOFF_SECONDS_MAX = 1.0

Post = Callable[[str, Any], None]


@dataclass
class _Parcel:
    chunk: str
    take_at: float = -math.inf
    """When a sender that is free should take it up."""


class Link:
    """Posts `reply` for each chunk, `failure` for each try that fails, and `commands`."""

    def __init__(
        self, address: RedisAddress, keys: Keys, holder: Holder, lease: float, post: Post
    ) -> None:
        self._address = address
        self._meta, self._bell = keys.meta, keys("bell", holder.id)
        self._holder_id = holder.id
        self._post = post
        # A lost reply, and the tries after it, must fit well within one lease. But a slow link
        # needs its second, so a short lease tries again on another connection while it waits.
        self._patience = min(lease / 4, _TIMEOUT_SECONDS_MAX)
        self._timeout = max(self._patience, _TIMEOUT_SECONDS_MIN)
        self._backoff_max = min(lease / 10, _BACKOFF_SECONDS_MAX)
        self._route = Route(address) if address.kind in ("sentinel", "cluster") else None
        self._polls_sentinel = address.kind == "sentinel"
        poll_every = min(max(lease / 10, 0.1), _SENTINEL_POLL_SECONDS_MAX)
        self._bell_wait = poll_every if self._polls_sentinel else _BELL_WAIT_SECONDS
        self._parcel: _Parcel | None = None
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._random = random.Random()
        self._listener: redis.Redis | None = None
        self.notices = EndNotices(holder, self._notice_command)
        self._has_beaten = False
        self._notices_node: Node | None = None
        self._has_tried_notices = threading.Event()

    def send(self, chunk: str) -> None:
        """One at a time: the next may follow once this one's `reply` has been posted."""
        with self._changed:
            self._parcel = _Parcel(chunk)
            self._changed.notify_all()

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._parcel = None
            self._changed.notify_all()
        disconnect(self._listener)

    def run_sender(self) -> None:
        # Redis should not hear that a session began before it can be told that it ended.
        self._has_tried_notices.wait(_FIRST_BEAT_WAIT_SECONDS)
        if self._patience < self._timeout:
            name = f"{THREAD_PREFIX}-second-sender"
            with suppress(RuntimeError):  # Out of threads. One sender does, but for a lost reply.
                threading.Thread(target=self._send_parcels, name=name, daemon=True).start()
        self._send_parcels()

    def _send_parcels(self) -> None:
        client: redis.Redis | None = None
        while parcel := self._take_parcel():
            failures, timeout = 0, self._timeout
            while self._parcel is parcel:
                try:
                    client = client or self.make_client(timeout)
                    self._tell(parcel, "reply", self._beat(client, parcel.chunk))
                except Exception as error:
                    failures += 1
                    if isinstance(error, redis.TimeoutError):
                        # With no more time, a large chunk would never cross a slow link.
                        most = self._timeout + len(parcel.chunk.encode()) // _BYTES_A_SECOND_MIN
                        disconnect(client)
                        client, timeout = None, min(2 * timeout, most)
                    # A connection that was dropped once, and came straight back, is no news.
                    if failures > 1:
                        failure = problem_of(error), mend_for(self._address, error), cause_of(error)
                        self._tell(parcel, "failure", failure)
                        self.back_off(failures)
            if timeout > self._timeout:
                disconnect(client)
                client = None
        disconnect(client)

    def _take_parcel(self) -> _Parcel | None:
        with self._changed:
            while not self._closed.is_set():
                parcel, now = self._parcel, time.monotonic()
                if parcel and now >= parcel.take_at:
                    parcel.take_at = now + self._patience
                    return parcel
                self._changed.wait(parcel.take_at - now if parcel else None)
        return None

    def _tell(self, parcel: _Parcel, kind: str, content: Any) -> None:
        """After a chunk's first reply, whatever the other sender meets is old news."""
        with self._changed:
            if self._parcel is parcel:
                if kind == "reply":
                    self._parcel = None
                self._post(kind, content)

    def _beat(self, client: redis.Redis, chunk: str) -> list[Any]:
        reply = self.run_script(client, BEAT, chunk)
        self._has_beaten = True
        return [reply[0].decode(), *reply[1:]]

    def make_client(self, timeout: float) -> redis.Redis:
        return make_client(self._address, timeout, self._route)

    def run_script(self, client: Any, script: Script, *arguments: bytes | str | int) -> Any:
        try:
            return client.evalsha(script.sha, 1, self._meta, *arguments)
        except redis.exceptions.NoScriptError:
            return client.eval(script.source, 1, self._meta, *arguments)

    def run_listener(self) -> None:
        """Only a shortcut: every reply to a beat carries the same commands."""
        failures = 0
        while not self._closed.is_set():
            try:
                timeout = self._timeout + self._bell_wait
                client: Any = self._listener or self.make_client(timeout)
                self._listener = client
                # After a manual failover the old primary takes beats for a while, and only
                # Sentinel knows better. It is asked from here, where a delay holds up no beat.
                if self._polls_sentinel or (self._route and self._route.is_doubted):
                    client.ask_the_way()
                self._connect_notices()
                if rung := client.blpop([self._bell], self._bell_wait):
                    self._post("commands", [rung[1]])
                    while more := client.lpop(self._bell, CHUNK_ITEMS_MAX):
                        self._post("commands", more)
                failures = 0
            except Exception as error:
                failures += 1
                self._has_tried_notices.set()
                self.warn("Commands will come only with each beat", error)
                if cause_of(error) is None:
                    self.notices.hang_up()  # What broke one connection has likely broken both.
                self.back_off(failures)
        disconnect(self._listener)
        self.notices.hang_up()

    def _connect_notices(self) -> None:
        try:
            node = self._route.node_for([self._meta]) if self._route else None
            if node != self._notices_node or not self.notices.is_connected():
                self.notices.use(open_connection(self._address, self._timeout, node))
                self._notices_node = node
        except Exception as error:
            self.warn("A session's end will be told only with the next beat", error)
        self._has_tried_notices.set()

    def _notice_command(self, ended: str, aborted: str, stopping: str) -> Sequence[object]:
        # The whole script, since nobody waits for the reply that would ask for it.
        arguments = self._holder_id, ended, aborted, int(not self._has_beaten), stopping
        command = "EVAL", ENDED.source, 1, self._meta, *arguments
        return self._route.prepared(command) if self._route else command

    def warn(self, consequence: str, error: Exception) -> None:
        """That Redis is away is for the beats to say."""
        if cause_of(error) is not None and not self._closed.is_set():
            mend = mend_for(self._address, error)
            problem = f"{consequence}: Redis at {self._address} says {problem_of(error)!r}."
            self._post("warning", f"{problem} {mend}." if mend else problem)

    def back_off(self, failures: int) -> None:
        ceiling = min(_BACKOFF_SECONDS_MIN * 2 ** min(failures, 16), self._backoff_max)
        self._closed.wait(self._random.uniform(ceiling / 2, ceiling))


def disconnect(client: redis.Redis | None) -> None:
    if client is not None:
        with suppress(Exception):
            client.close()
