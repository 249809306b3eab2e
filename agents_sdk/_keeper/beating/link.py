"""The threads that wait on Redis, so that the thread which measures time never does.

Each makes a call through redis-py, which finds the server, logs in and tells what is wrong. Once a
call has succeeded, its connection goes to the keeper as a `Line`, for all that follow.
"""

from __future__ import annotations

import math
import queue
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agents_sdk._keeper.beating.client import make_client, open_connection, take_connection
from agents_sdk._keeper.beating.end_notices import EndNotices
from agents_sdk._keeper.beating.line import Line
from agents_sdk._keeper.beating.outbox import CHUNK_ITEMS_MAX, Chunk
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
_FIRST_BELL_WAIT_SECONDS = 0.01
_FIRST_BEAT_WAIT_SECONDS = 0.5
_SENTINEL_POLL_SECONDS_MAX = 1.0
_BACKOFF_SECONDS_MIN = 0.02
_BACKOFF_SECONDS_MAX = 1.0

Post = Callable[[str, Any], None]


@dataclass
class _Parcel:
    chunk: Chunk
    failures: int
    take_at: float = -math.inf
    """When a sender that is free should take it up."""


class Link:
    """Posts `reply` for each chunk, `failure` for each try that fails, `commands` and `bell`."""

    def __init__(
        self, address: RedisAddress, keys: Keys, holder: Holder, lease: float, post: Post
    ) -> None:
        self._address = address
        self._meta, self.bell = keys.meta, keys("bell", holder.id)
        self._holder_id = holder.id
        self._post = post
        # A lost reply, and the tries after it, must fit well within one lease. But a slow link
        # needs its second, so a short lease tries again on another connection while it waits.
        self.patience = min(lease / 4, _TIMEOUT_SECONDS_MAX)
        self.timeout = max(self.patience, _TIMEOUT_SECONDS_MIN)
        self._backoff_max = min(lease / 10, _BACKOFF_SECONDS_MAX)
        self._route = Route(address) if address.kind in ("sentinel", "cluster") else None
        self._polls_sentinel = address.kind == "sentinel"
        poll_every = min(max(lease / 10, 0.1), _SENTINEL_POLL_SECONDS_MAX)
        self.bell_wait = poll_every if self._polls_sentinel else _BELL_WAIT_SECONDS
        self._parcel: _Parcel | None = None
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._random = random.Random()
        self._listener: redis.Redis | None = None
        self._lost_bells: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.notices = EndNotices(holder, self._notice_command)
        self._has_beaten = False
        self._notices_node: Node | None = None
        self._has_tried_notices = threading.Event()

    def send(self, chunk: Chunk, has_failed: bool) -> None:
        """One at a time: the next may follow this one's `reply`, or `take_back`."""
        with self._changed:
            self._parcel = _Parcel(chunk, int(has_failed))
            self._changed.notify_all()

    def take_back(self) -> None:
        with self._changed:
            self._parcel = None

    def script_command(self, script: Script, *arguments: object) -> Sequence[object]:
        return self._prepared("EVALSHA", script.sha, 1, self._meta, *arguments)

    def check_node(self, line: Line) -> None:
        if self._route and not (line.node and self._route.serves(line.node)):
            raise ConnectionError("The namespace has moved to another server.")

    def doubt(self, line: Line) -> None:
        """The line has failed or is mute, so its server may no longer be the right one."""
        if self._route and line.node:
            self._route.failed(line.node, ConnectionError())

    def lose_bell(self, line: Line) -> None:
        self.doubt(line)
        self._lost_bells.put(None)

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._parcel = None
            self._changed.notify_all()
        self._lost_bells.put(None)
        disconnect(self._listener)

    def run_sender(self) -> None:
        # Redis should not hear that a session began before it can be told that it ended.
        self._has_tried_notices.wait(_FIRST_BEAT_WAIT_SECONDS)
        if self.patience < self.timeout:
            name = f"{THREAD_PREFIX}-second-sender"
            with suppress(RuntimeError):  # Out of threads. One sender does, but for a lost reply.
                threading.Thread(target=self._send_parcels, name=name, daemon=True).start()
        self._send_parcels()

    def _send_parcels(self) -> None:
        client: redis.Redis | None = None
        while parcel := self._take_parcel():
            failures, timeout = parcel.failures, self.timeout
            while self._parcel is parcel:
                try:
                    client = client or self.make_client(timeout)
                    self._beat(client, parcel)
                except Exception as error:
                    failures += 1
                    if isinstance(error, redis.TimeoutError):
                        # With no more time, a large chunk would never cross a slow link.
                        size = len(parcel.chunk.text.encode())
                        most = self.timeout + size // _BYTES_A_SECOND_MIN
                        disconnect(client)
                        client, timeout = None, min(2 * timeout, most)
                    # A connection that was dropped once, and came straight back, is no news.
                    if failures > 1:
                        failure = problem_of(error), mend_for(self._address, error), cause_of(error)
                        self._tell_failure(parcel, failure)
                        self.back_off(failures)
            if timeout > self.timeout:
                disconnect(client)
                client = None
        disconnect(client)

    def _take_parcel(self) -> _Parcel | None:
        with self._changed:
            while not self._closed.is_set():
                parcel, now = self._parcel, time.monotonic()
                if parcel and now >= parcel.take_at:
                    parcel.take_at = now + self.patience
                    return parcel
                self._changed.wait(parcel.take_at - now if parcel else None)
        return None

    def _tell_failure(self, parcel: _Parcel, failure: object) -> None:
        """After a chunk's first reply, whatever another try meets is old news."""
        with self._changed:
            if self._parcel is parcel:
                self._post("failure", failure)

    def _beat(self, client: redis.Redis, parcel: _Parcel) -> None:
        reply = self.run_script(client, BEAT, parcel.chunk.text)
        self._has_beaten = True
        line = self.line_of(client) if self._parcel is parcel else None
        with self._changed:
            if self._parcel is parcel:
                self._parcel = None
                self._post("reply", (parcel.chunk, [reply[0].decode(), *reply[1:]], line))
            elif line is not None:
                line.hang_up()

    def line_of(self, client: redis.Redis) -> Line | None:
        return Line(*take_connection(client))

    def make_client(self, timeout: float) -> redis.Redis:
        return make_client(self._address, timeout, self._route)

    def run_script(self, client: Any, script: Script, *arguments: bytes | str | int) -> Any:
        try:
            return client.evalsha(script.sha, 1, self._meta, *arguments)
        except redis.exceptions.NoScriptError:
            return client.eval(script.source, 1, self._meta, *arguments)

    def run_listener(self) -> None:
        """Keeps the keeper supplied with a line for its bell, and the notices with theirs."""
        failures, has_bell = 0, False
        while not self._closed.is_set():
            try:
                client: Any = self._listener or self.make_client(self.timeout + self.bell_wait)
                self._listener = client
                # After a manual failover the old primary takes beats for a while, and only
                # Sentinel knows better. It is asked from here, where a delay holds up no beat.
                if self._polls_sentinel or (self._route and self._route.is_doubted):
                    client.ask_the_way()
                self._connect_notices()
                if not has_bell:
                    self._try_bell(client)
                    failures, has_bell = 0, True
                with suppress(queue.Empty):
                    self._lost_bells.get(timeout=self.bell_wait)
                    has_bell = False
                    raise ConnectionError("The bell's connection has failed.")
            except Exception as error:
                failures += 1
                self._has_tried_notices.set()
                self.warn("Commands will come only with each beat", error)
                if cause_of(error) is None:
                    self.notices.hang_up()  # What broke one connection has likely broken both.
                self.back_off(failures)
        disconnect(self._listener)
        self.notices.hang_up()

    def _try_bell(self, client: Any) -> None:
        if rung := client.blpop([self.bell], _FIRST_BELL_WAIT_SECONDS):
            self._post("commands", [rung[1]])
        if more := client.lpop(self.bell, CHUNK_ITEMS_MAX):
            self._post("commands", more)
        self._post("bell", line := self.line_of(client))
        if line is not None and self._closed.is_set():
            line.hang_up()

    def _connect_notices(self) -> None:
        try:
            node = self._route.node_for([self._meta]) if self._route else None
            if node != self._notices_node or not self.notices.is_connected():
                self.notices.use(Line(open_connection(self._address, self.timeout, node), node))
                self._notices_node = node
        except Exception as error:
            self.warn("A session's end will be told only with the next beat", error)
        self._has_tried_notices.set()

    def _notice_command(
        self, ended: str, aborted: str, stopping: str, follows_another: bool
    ) -> Sequence[object]:
        # The whole script, since nobody waits for the reply that would ask for it. But only once in
        # a burst: Redis reads 16 KiB at a time, and drops the rest when it cannot reply.
        script = ("EVALSHA", ENDED.sha) if follows_another else ("EVAL", ENDED.source)
        arguments = self._holder_id, ended, aborted, int(not self._has_beaten), stopping
        return self._prepared(*script, 1, self._meta, *arguments)

    def _prepared(self, *command: object) -> Sequence[object]:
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
