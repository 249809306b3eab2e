"""One thread and one connection that carry all of a process's requests to Redis and back."""

import logging
import threading
from contextlib import suppress
from contextvars import Context
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._keeper.beating.client import make_client
from agents_sdk._model.run import Holder
from agents_sdk._util.callback_threads import THREAD_PREFIX, CallbackThreads, rest
from agents_sdk.wire import PROTOCOL_VERSION, encode
from agents_sdk.wire.connecting import mend_for, problem_of
from agents_sdk.wire.lazy_redis import redis
from agents_sdk.wire.scripts import Script
from agents_sdk.workflow._approvals.request import Request
from agents_sdk.workflow._approvals.schedule import Schedule

_ASK = Script("agents_sdk.wire", "ask.lua")
_POLL_SECONDS = 0.25
# Lets a burst of new requests share calls.
_GATHER_SECONDS = 0.05
_TIMEOUT_SECONDS = 3.0
_ITEMS_MAX = 250
# Few enough to cross a slow link within the timeout.
_CHARACTERS_A_CALL = 1 << 16

_transports: WeakKeyDictionary[Holder, "Transport"] = WeakKeyDictionary()


def transport_of(holder: Holder) -> "Transport":
    """A forked child has a holder of its own, and so a transport of its own."""
    return _transports.get(holder) or _transports.setdefault(holder, Transport(holder))


class Transport:
    """Its thread runs only while a request is open."""

    def __init__(self, holder: Holder) -> None:
        self._address, self._keys, hello = holder.home
        self._sender = {"v": PROTOCOL_VERSION, "holder": holder.id, "about": encode(hello)}
        self._clock = holder.clock
        self._arrived: list[Request] = []
        self._lock = threading.Lock()
        self._has_news = threading.Event()
        self._is_running = False
        self._schedule = Schedule()
        self._cursor: dict[str, int] = {}

    def take(self, request: Request) -> None:
        with self._lock:
            if not self._is_running:
                # An empty context, so that the thread is no part of whichever session is open.
                name = f"{THREAD_PREFIX}-requests"
                threading.Thread(
                    target=Context().run, args=(self._run,), name=name, daemon=True
                ).start()
                self._is_running = True
            self._arrived.append(request)
        self._has_news.set()

    def _run(self) -> None:
        client: Any = None
        failures = 0
        while self._has_work():
            items: dict[Request, list[object]] = {}
            try:
                client = client or make_client(self._address, _TIMEOUT_SECONDS)
                pause, failures = self._turn(client, items), 0
            except Exception as error:
                pause, failures = _POLL_SECONDS, failures + 1
                for request in items:
                    self._schedule.put(request)
                # A connection that was dropped once, and came straight back, is no news.
                if failures == 2:
                    self._warn(error)
            rest(min(pause, _GATHER_SECONDS))
            self._has_news.wait(pause - _GATHER_SECONDS)
        with suppress(Exception):
            client.close()

    def _has_work(self) -> bool:
        self._has_news.clear()
        is_busy = self._schedule.next_at(self._clock()) is not None
        with self._lock:
            arrived, self._arrived = self._arrived, []
            self._is_running = is_busy = is_busy or bool(arrived)
        for request in arrived:
            self._schedule.put(request)
        return is_busy

    def _turn(self, client: Any, items: dict[Request, list[object]]) -> float:
        """Returns how long to pause. `items` gets what it has taken off the schedule."""
        # After a manual failover the old primary takes writes for a while.
        if self._address.kind == "sentinel":
            client.ask_the_way()
        self._gather(items)
        call = encode({**self._sender, **self._cursor, "items": list(items.values())})
        states, after, settled = self._call(client, call.encode(errors="replace"))[:3]
        schedule, now, self._cursor = self._schedule, self._clock(), {"after": after}
        for (request, item), state in zip(items.items(), states, strict=True):
            schedule.put(request, request.hear(item, state, now, len(schedule.by_id)))
        # Where Redis has lost one request, it has likely lost them all.
        has_forgotten = any(
            item[0] == "check" and not each.is_filed for each, item in items.items()
        )
        for id in schedule.by_id if has_forgotten else (each.decode("latin-1") for each in settled):
            for request in schedule.by_id.get(id, ()):
                request.is_filed &= not has_forgotten
                schedule.put(request)
        due_at = schedule.next_at(now)
        if due_at is None or len(settled) >= _ITEMS_MAX:
            return 0
        return max(min(due_at - now, _POLL_SECONDS), 0)

    def _gather(self, items: dict[Request, list[object]]) -> None:
        """One at least, due or not: it tells whether Redis has forgotten."""
        size = 0
        while len(items) < _ITEMS_MAX and size < _CHARACTERS_A_CALL:
            due_at = self._schedule.next_at(now := self._clock())
            if due_at is None or (items and due_at > now):
                return
            request = self._schedule.pop()
            items[request] = item = request.item(now)
            size += sum(len(part) for part in item if isinstance(part, str))

    def _call(self, client: Any, call: bytes) -> Any:
        try:
            return client.evalsha(_ASK.sha, 1, self._keys.meta, call)
        except redis.exceptions.NoScriptError:
            return client.eval(_ASK.source, 1, self._keys.meta, call)

    def _warn(self, error: Exception) -> None:
        mend = mend_for(self._address, error)
        CallbackThreads().log(
            logging.WARNING,
            f"Requests for a person cannot reach Redis at {self._address} ({problem_of(error)})."
            f" They are tried again until their time runs out.{f' {mend}.' if mend else ''}",
        )
