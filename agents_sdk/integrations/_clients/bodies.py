"""Follows a response that is still open, by the bytes on their way to the client.

So every helper above them is covered, and an event counts even if the client then drops it.
"""

import asyncio
import inspect
import re
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from agents_sdk._abort.release import add_release
from agents_sdk._model.abort import Release
from agents_sdk._runtime.tasks import running_loop
from agents_sdk._util.callback_threads import rest
from agents_sdk.integrations._calls.blind_spots import Excused
from agents_sdk.integrations._calls.content import field
from agents_sdk.integrations._calls.hooks import Integration
from agents_sdk.integrations._calls.quick_visits import QuickVisit
from agents_sdk.integrations._calls.watches import AfterWatch, Watch
from agents_sdk.integrations._calls.wrappers import (
    Function,
    around_async_items,
    around_items,
    diverted,
    watched_anywhere,
)
from agents_sdk.integrations._clients.events import EVENT_BYTES_MAX, Events
from agents_sdk.integrations._clients.received import chunk_check
from agents_sdk.integrations._clients.replies import ReplyWatch
from agents_sdk.integrations._clients.shapes import SHAPE_BYTES_MAX, Shape, decoded, joined

_POLL_SECONDS = 0.005
_BLANK_LINE = re.compile(rb"\n\r?\n")

RESPONSES = Integration("the HTTP client", [])
"""Wraps the responses' class. Anything put on a response itself would be pickled with it."""
_bodies: weakref.WeakKeyDictionary[Any, "Body"] = weakref.WeakKeyDictionary()


class Body(Watch):
    """Takes the call over from the request. It lasts as long as the response, held weakly."""

    quick: QuickVisit

    def __init__(
        self, request: ReplyWatch, response: Any, wants_events: bool, is_async: bool
    ) -> None:
        super().__init__(request.place, request.call)
        self.owns_call = False
        self._request = request
        self._response = weakref.ref(response)
        self._reader: Callable[[], object] = lambda: None
        self._is_over = self._is_between = False
        kind = response.headers.get("content-type", "text/")
        is_events = "event-stream" in kind or (wants_events and "json" not in kind)
        self._events = Events() if is_events else None
        self._json = bytearray() if "json" in kind else None
        self._unread = b""
        """The start of an event that came after deltas of one shape, and may have it too."""
        self.quick = QuickVisit(request.call, is_async)
        request.has_begun = is_events
        request.call.payers += is_events or self._json is not None
        _tap(response, self)
        self._release = Release(
            self._disconnect_async if is_async else self._disconnect,
            running_loop(),
            lambda: self._response() is None,
        )
        add_release(self.place.scope.run, self._release, is_work=True)

    def read(self, original: Function, response: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Given a chunk size, the library waits until it has that much.
        if self._events is not None and not any((*args, *kwargs.values())):
            with Excused(self.place.integration):
                self.is_item_ready = chunk_check(response)
        relay = around_async_items if inspect.isasyncgenfunction(original) else around_items
        generator = relay(original, lambda *_, **__: self)(response, *args, **kwargs)
        generator.__name__, generator.__qualname__ = original.__name__, original.__qualname__
        self._reader = weakref.ref(generator)
        return generator

    @property
    def _is_reading(self) -> bool:
        return any(field(self._reader(), each) for each in ("gi_running", "ag_running"))

    def closed(self, _: object) -> None:
        self.place.scope.run.abort.remove_release(self._release)
        # During a read the response closes itself, maybe before its last bytes are handed on.
        if not self._is_reading:
            with Excused(self.place.integration):
                self.ended(GeneratorExit())

    def saw(self, item: bytes) -> None:
        request = self._request
        if self._events is not None:
            self._read_quick_texts()
            chunk, self._unread = self._unread + item, b""
            at = request.read_alike(chunk, 0) if self._is_between else 0
            if at < len(chunk):
                self._read_events(self._events, chunk, at)
            if (shape := request.shape) is not None and self._is_between:
                is_one = shape.match(chunk)
                self.quick.trust(shape.match if is_one else partial(self._match_several, shape))
            return
        request.call.heard(len(item.strip()))
        if self._json is not None and len(self._json) < EVENT_BYTES_MAX:
            self._json += item

    def _match_several(self, shape: Shape, item: bytes) -> tuple[bytes, bytes] | None:
        """As `shape.match`, where chunks are cut without regard to events."""
        chunk = self._unread + item
        texts, at = shape.all_alike(chunk, 0)
        if not texts or _BLANK_LINE.search(chunk, at) or not self._may_be_alike(chunk, at):
            return None
        self._unread = chunk[at:]
        return item, joined(texts)

    def _read_quick_texts(self) -> None:
        if escaped := self.quick.end_trust():
            self._request.read_texts(decoded(escaped), is_news=False)

    def _read_events(self, events: Events, chunk: bytes, at: int) -> None:
        """One at a time, since each may have a shape that those after it share."""
        request = self._request
        while at < len(chunk):
            found = _BLANK_LINE.search(chunk, at)
            if not found and self._may_be_alike(chunk, at):
                self._unread = chunk[at:]
                break
            end = found.end() if found else len(chunk)
            for data in events.feed(chunk[at:end]):
                request.read_event(data)
            self._is_between = events.is_between
            at = request.read_alike(chunk, end) if self._is_between else end
        if request.reply.is_complete:
            self.ended(None)

    def _may_be_alike(self, chunk: bytes, at: int) -> bool:
        """A lone CR may end an event too."""
        has_shape = self._is_between and self._request.shape is not None
        return has_shape and len(chunk) - at < SHAPE_BYTES_MAX and b"\r" not in chunk[at:]

    def ended(self, error: BaseException | None) -> None:
        if self._is_over:
            return
        self._is_over, request = True, self._request
        try:
            self._read_quick_texts()
            if self._json:
                request.read_json(self._json)
                self._json.clear()
            request.settle(error)
        finally:
            if request.is_outermost:
                request.call.close(failed=not isinstance(error, GeneratorExit | None))

    def _disconnect(self, limit: float) -> None:
        """Closing a socket under a blocked read is unsafe, and the abort is ending that read."""
        give_up_at = time.monotonic() + limit
        while self._is_reading and time.monotonic() < give_up_at:
            rest(_POLL_SECONDS)
        if not self._is_reading and (response := self._response()) is not None:
            response.close()

    async def _disconnect_async(self, limit: float) -> None:
        """A cancel in mid-read closes it, but that read may end first and leave it open."""
        give_up_at = time.monotonic() + limit / 2
        while self._is_reading and time.monotonic() < give_up_at:
            await asyncio.sleep(_POLL_SECONDS)
        if not self._is_reading and (response := self._response()) is not None:
            await response.aclose()


def _reading(original: Function, response: Any, /, *args: Any, **kwargs: Any) -> Function | None:
    body = _bodies.get(response)
    return None if body is None else partial(body.read, original, response, *args, **kwargs)


def _closing(response: Any) -> Watch | None:
    body = _bodies.get(response)
    return body and AfterWatch(body.place, body.closed)


_READ, _CLOSE = diverted(RESPONSES.name, _reading), watched_anywhere(RESPONSES.name, _closing)
_WRAPS = {"iter_bytes": _READ, "aiter_bytes": _READ, "close": _CLOSE, "aclose": _CLOSE}


def _tap(response: Any, body: Body) -> None:
    """Its class is found here, since a client may be given either of two HTTP libraries."""
    base = [each for each in type(response).__mro__ if "iter_bytes" in vars(each)][-1]
    for name, wrap in _WRAPS.items():
        RESPONSES.patch(base, name, wrap)
    _bodies[response] = body
