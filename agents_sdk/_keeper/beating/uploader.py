"""Uploads snapshots on a connection of their own, so that no beat waits for one."""

import queue
import time
from collections.abc import Callable
from typing import Any

from agents_sdk._keeper.beating.line import Line
from agents_sdk._keeper.beating.link import Link, disconnect
from agents_sdk._keeper.beating.uploads import Arguments
from agents_sdk.wire.lazy_redis import redis
from agents_sdk.wire.pace import Pace
from agents_sdk.wire.scripts import UPLOAD

_PIECE_SECONDS_MAX = 0.25
_TIMEOUT_SECONDS = 5.0


class Uploader:
    """Posts `uploaded` once for each call: with the reply, or with None if the call failed.

    As with beats, a thread makes the calls until one succeeds, and the keeper those that follow.
    """

    def __init__(self, link: Link, lease: float, post: Callable[[str, Any], None]) -> None:
        self._link = link
        self._post = post
        self._calls: queue.SimpleQueue[Arguments | None] = queue.SimpleQueue()
        # A beat shares the wire with one piece at most.
        self.pace = Pace(min(lease / 10, _PIECE_SECONDS_MAX))
        self.line: Line | None = None
        """The thread sets it only while it has the one call that is under way."""
        self._on_line: tuple[Arguments, float] | None = None
        self._setbacks = 0

    def send(self, call: Arguments) -> None:
        if (line := self.line) is None:
            self._calls.put(call)
            return
        self._on_line = call, time.monotonic()
        try:
            self._link.check_node(line)
            line.ask(self._link.script_command(UPLOAD, *call))
        except OSError:
            self._lose_line(line)

    def look(self) -> None:
        """From the keeper, which then finds any reply among its messages."""
        if (line := self.line) is None:
            return
        try:
            line.flush()
            replies = line.replies()
        except OSError:
            self._lose_line(line)
            return
        if self._on_line is None:
            return
        call, began = self._on_line
        if replies:
            self._on_line = None
            if not self._has_gone_well(call, began, replies[0]):
                self.hang_up()
            self._post("uploaded", replies[0])
        elif time.monotonic() >= began + _TIMEOUT_SECONDS:
            self._lose_line(line)

    def hang_up(self) -> None:
        line, self.line = self.line, None
        if line is not None:
            line.hang_up()

    def close(self) -> None:
        self._calls.put(None)

    def run(self) -> None:
        client: redis.Redis | None = None
        while (call := self._calls.get()) is not None:
            if self._setbacks:
                self._link.back_off(self._setbacks)
            began, reply = time.monotonic(), None
            try:
                client = client or self._link.make_client(_TIMEOUT_SECONDS)
                reply = self._link.run_script(client, UPLOAD, *call)
            except Exception as error:
                if self._setbacks:
                    self._link.warn("Snapshots wait in this process", error)
            if self._has_gone_well(call, began, reply) and client is not None:
                self.line = self._link.line_of(client)
            self._post("uploaded", reply)
        disconnect(client)
        self.hang_up()

    def _lose_line(self, line: Line) -> None:
        self._link.doubt(line)
        self.hang_up()
        if self._on_line is not None:
            self._has_gone_well(*self._on_line, None)
            self._on_line = None
            self._post("uploaded", None)

    def _has_gone_well(self, call: Arguments, began: float, reply: list[int] | None) -> bool:
        """It also sets the pace."""
        if reply is None or (reply[2] and not reply[0]):
            self._setbacks += 1
            self.pace.failed()
            return False
        self._setbacks = 0
        size = sum(len(each) for each in call if isinstance(each, bytes))
        self.pace.took(size, time.monotonic() - began)
        return True
