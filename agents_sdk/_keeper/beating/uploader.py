"""The thread that uploads snapshots. It has a connection of its own, so no beat waits for it."""

import queue
import time
from collections.abc import Callable
from typing import Any

from agents_sdk._keeper.beating.link import Link, disconnect
from agents_sdk._keeper.beating.uploads import Arguments
from agents_sdk.wire.lazy_redis import redis
from agents_sdk.wire.pace import Pace
from agents_sdk.wire.scripts import UPLOAD

_PIECE_SECONDS_MAX = 0.25
_TIMEOUT_SECONDS = 5.0


class Uploader:
    """Posts `uploaded` once for each call: with the reply, or with None if the call failed."""

    def __init__(self, link: Link, lease: float, post: Callable[[str, Any], None]) -> None:
        self._link = link
        self._post = post
        self._calls: queue.SimpleQueue[Arguments | None] = queue.SimpleQueue()
        # A beat shares the wire with one piece at most.
        self.pace = Pace(min(lease / 10, _PIECE_SECONDS_MAX))

    def send(self, call: Arguments) -> None:
        self._calls.put(call)

    def close(self) -> None:
        self._calls.put(None)

    def run(self) -> None:
        client: redis.Redis | None = None
        setbacks = 0
        while (call := self._calls.get()) is not None:
            began, reply = time.monotonic(), None
            try:
                client = client or self._link.make_client(_TIMEOUT_SECONDS)
                reply = self._link.run_script(client, UPLOAD, *call)
            except Exception as error:
                if setbacks:
                    self._link.warn("Snapshots wait in this process", error)
            if reply is None or (reply[2] and not reply[0]):
                setbacks += 1
                self.pace.failed()
                self._link.back_off(setbacks)
            else:
                setbacks = 0
                size = sum(len(each) for each in call if isinstance(each, bytes))
                self.pace.took(size, time.monotonic() - began)
            self._post("uploaded", reply)
        disconnect(client)
