"""For clients whose streams are followed item by item, since they may not use httpx.

Each puts its replies in one of the formats that `replies.py` reads.
"""

import asyncio
import inspect
import json
import time
import weakref
from typing import Any

from agents_sdk._abort.release import add_release
from agents_sdk._errors import StepStalled
from agents_sdk._model.abort import Release
from agents_sdk._runtime.tasks import running_loop
from agents_sdk._util.callback_threads import rest
from agents_sdk.integrations._calls.blind_spots import Excused
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.quick_visits import QuickVisit
from agents_sdk.integrations._calls.watches import AfterWatch, ModelCall, Watch
from agents_sdk.integrations._clients.replies import ReplyWatch
from agents_sdk.integrations._clients.shapes import ItemShape, item_shape_of
from agents_sdk.integrations._clients.tool_loops import record_results

_POLL_SECONDS = 0.005
_ENDS = StopIteration, StopAsyncIteration

_open: weakref.WeakKeyDictionary[Any, "OpenStream"] = weakref.WeakKeyDictionary()


class ClientCall(ReplyWatch):
    may_hold_back = False
    """The provider may be silent while it writes a whole tool call, and nothing tells of that."""
    has_plain_items = False
    """Its items are dictionaries, and `read_item` does nothing but read the events in them."""

    def __init__(self, place: Place, model: object, prompt: object) -> None:
        super().__init__(place, model, prompt)
        self.call.has_known_format = False

    def returned(self, result: Any) -> None:
        """Passes the result to `finish` or `follow`."""
        raise NotImplementedError

    def read_item(self, item: Any) -> None:
        raise NotImplementedError

    def stream_ended(self, stream: Any) -> None:
        """The last chance to read its usage. `stream` is None if it was dropped."""

    def disconnect(self, stream: Any) -> object:
        """It may return an awaitable, if the call was async."""
        return stream.close()

    @property
    def is_left_to_inner_client(self) -> bool:
        return self.call.payers != self._payers_before

    def ended(self, error: BaseException | None) -> None:
        result, self.result = self.result, None
        if error is None:
            self.returned(result)

    def finish(self, reply: object) -> None:
        if not self.is_left_to_inner_client:
            self.read_whole(reply)
            self.call.payers += 1
            self.settle(None)

    def follow(self, stream: object, is_async: bool) -> None:
        if (inner := _open.get(stream)) is not None and inner.call is self.call:
            # The client has called itself, as for a retry or a fallback, and hands that stream on.
            inner.request.is_outermost |= self.is_outermost
        else:
            _open[stream] = OpenStream(self, stream, is_async)
        self.owns_call = False

    def after_stall(self, stalled: StepStalled, is_own: bool) -> Any:
        self._payers_before = self.call.payers
        return super().after_stall(stalled, is_own)


class OpenStream(Watch):
    """Takes the call over from the request. It lasts as long as the stream, held weakly."""

    quick: QuickVisit
    is_in_read = False
    _shape: ItemShape | None = None

    def __init__(self, request: ClientCall, stream: object, is_async: bool) -> None:
        super().__init__(request.place, request.call)
        self.owns_call = False
        self.request = request
        self._stream = weakref.ref(stream, self.closed)
        self._is_over = self._is_exhausted = False
        self._is_left_to_inner_client = request.is_left_to_inner_client
        self.quick = QuickVisit(request.call, is_async)
        self._release = Release(
            self._disconnect_async if is_async else self._disconnect,
            running_loop(),
            lambda: self._is_exhausted or self._stream() is None,
        )
        add_release(self.place.scope.run, self._release)
        request.call.payers += 1

    def saw(self, item: Any) -> None:
        request = self.request
        if self._is_left_to_inner_client:
            return
        request.has_begun = True
        self._read_quick_texts()
        if self._shape is not None and (found := self._shape.match(item)):
            request.read_texts(self._shape.decoded([found[1]]))
            self.quick.trust(self._shape.match)
            return
        self._read_in_full(item)
        if request.may_hold_back:
            request.call.is_between_parts = True
            request.heard(None)
        if request.reply.is_complete:
            self.ended(None)

    def _read_quick_texts(self) -> None:
        if (texts := self.quick.end_trust()) and self._shape is not None:
            self.request.read_texts(self._shape.decoded(texts), is_news=False)

    def _read_in_full(self, item: Any) -> None:
        request, self._shape = self.request, None
        had_shape = request.shape is not None
        request.read_item(item)
        if request.has_plain_items and request.shape is not None and not had_shape:
            ((part, text),) = request.output.latest
            self._shape = item_shape_of(item, part.path[-1], text)

    def closed(self, _: object) -> None:
        with Excused(self.place.integration):
            self.ended(GeneratorExit())

    def ended(self, error: BaseException | None) -> None:
        self._is_exhausted |= error is None
        if self._is_over:
            return
        self._is_over, request = True, self.request
        try:
            if not self._is_left_to_inner_client:
                self._read_quick_texts()
                request.stream_ended(self._stream())
                request.settle(error)
        finally:
            if request.is_outermost:
                request.call.close(failed=not isinstance(error, GeneratorExit | None))

    def _disconnect(self, limit: float) -> None:
        """Closing a socket under a blocked read is unsafe, and the abort is ending that read."""
        call, give_up_at = self.request.call, time.monotonic() + limit
        while call.is_entered and time.monotonic() < give_up_at:
            rest(_POLL_SECONDS)
        if not call.is_entered and (stream := self._stream()) is not None:
            self.request.disconnect(stream)

    async def _disconnect_async(self, limit: float) -> None:
        call, give_up_at = self.request.call, time.monotonic() + limit / 2
        while call.is_entered and time.monotonic() < give_up_at:
            await asyncio.sleep(_POLL_SECONDS)
        if (stream := self._stream()) is not None and not call.is_entered:
            closing = self.request.disconnect(stream)
            if inspect.isawaitable(closing):
                await closing


class _Read(Watch):
    """One call of `__next__` or `__anext__`."""

    def __init__(self, stream: OpenStream) -> None:
        super().__init__(stream.place, stream.call)
        self.owns_call = False
        self._stream = stream

    def __enter__(self) -> None:
        self._stream.is_in_read = True

    def saw(self, item: Any) -> None:
        self._stream.saw(item)

    def ended(self, error: BaseException | None) -> None:
        self._stream.is_in_read = False
        if error is not None:
            self._stream.ended(None if isinstance(error, _ENDS) else error)


def reading(stream: object) -> OpenStream | None:
    """For a generator of the stream's items."""
    return _open.get(stream)


def reading_one(stream: object) -> Watch | None:
    found = _open.get(stream)
    # A class's `__next__` may call that of its base.
    return None if found is None or found.is_in_read else _Read(found)


def closing(stream: object) -> Watch | None:
    found = _open.get(stream)
    # A stream may close itself during its last read, whose end says more.
    return None if found is None or found.is_in_read else AfterWatch(found.place, found.closed)


def with_results_recorded(place: Place, request: Any) -> Any:
    """Returns the request to send, with a nudge if one is due."""
    return record_results(place, request, is_by_hand=not isinstance(place.scope, ModelCall))


def nudges_for(place: Place, results: dict[Any, object]) -> dict[object, str]:
    """The same for a request in another format. Both are by the id of the tool call."""
    messages = [{"tool_call_id": id, "content": [each]} for id, each in results.items()]
    sent = with_results_recorded(place, {"messages": messages})["messages"]
    return {each["tool_call_id"]: note["text"] for each in sent for note in each["content"][1:]}


def encoded(event: dict[str, Any]) -> bytes:
    return _ENCODER.encode(event).encode()


def _as_text(value: object) -> str | None:
    """A hosted agent's words come as bytes. A timestamp is no content."""
    return value.decode("latin-1") if isinstance(value, bytes) else None


_ENCODER = json.JSONEncoder(default=_as_text, check_circular=False)
