"""Under `recover`, a model's HTTP request lasts until its reply's first content.

A stall before then is raised as httpx's own read timeout. So the client tries again on its own
budget, or fails in the way that the program's fallbacks expect, and no event is delivered twice.
Where that would only fail the call, the stall is left to the step, which makes the call again.
"""

import inspect
import sys
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import nullcontext
from functools import cache, partial
from types import ModuleType
from typing import Any

from agents_sdk._abort.attempt_exit import Stoppable
from agents_sdk._errors import StepStalled
from agents_sdk._model.attempts import has_recoveries_left
from agents_sdk._model.owner import calling_scope, is_outside
from agents_sdk.integrations._calls.blind_spots import Excused
from agents_sdk.integrations._calls.calls import Call
from agents_sdk.integrations._calls.content import characters
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.watches import ModelCall
from agents_sdk.integrations._calls.wrappers import Function, diverted
from agents_sdk.integrations._clients.events import Events
from agents_sdk.integrations._clients.replies import Reply

HELD_BYTES_MAX = 4 << 20

_NAME = "the HTTP client"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class _Opening:
    """Takes the place of a response's stream, and gives back what was read ahead."""

    def __init__(self, response: Any, call: ModelCall) -> None:
        self._watch = call.innermost
        self._stream = response.stream
        self._source: Any = None
        self._has_reader = False
        """Then that closes the source. Closed under it, the reply would seem to have ended well."""
        self._held: list[bytes] = []
        self._size = 0
        self._error: Exception | None = None
        encoding = response.headers.get("content-encoding", "identity").lower()
        self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB) if encoding == "gzip" else None
        self._is_readable = encoding in ("gzip", "identity")
        is_events = "event-stream" in response.headers.get("content-type", "")
        self._events, self._reply = Events() if is_events else None, Reply(call.has_known_format)

    @property
    def elapsed(self) -> object:
        """httpx2 reads a response's from its stream."""
        return self._stream.elapsed

    def read_ahead(self) -> None:
        self._source = iter(self._stream)
        try:
            while not self._has_content(next(self._source, None)):
                pass
        except Exception as error:  # The reader gets it where it would have without us.
            self._error = error

    async def aread_ahead(self) -> None:
        self._source = aiter(self._stream)
        try:
            while not self._has_content(await anext(self._source, None)):
                pass
        except Exception as error:
            self._error = error

    def give_up(self, error: BaseException) -> None:
        """Nobody will read it, but the model has taken the prompt."""
        if self._events is not None and (watch := self._watch()) is not None:
            with Excused(_NAME):
                watch.pay_for_lost_try(self._reply.meter.usage, error)

    def _has_content(self, chunk: bytes | None) -> bool:
        """Also if it has ended or failed, or if we cannot tell."""
        if chunk is None:
            return True
        self._held.append(chunk)
        self._size += len(chunk)
        if self._size >= HELD_BYTES_MAX or not self._is_readable:
            return True
        try:
            chunk = self._inflater.decompress(chunk, HELD_BYTES_MAX) if self._inflater else chunk
            if self._events is None:
                return bool(chunk.strip())
            return any(is_content(self._reply, each) for each in self._events.feed(chunk))
        except Exception:
            return True

    def _replayed(self) -> Iterator[bytes]:
        held, self._held = self._held, []
        yield from held
        if self._error is not None:
            raise self._error

    def __iter__(self) -> Iterator[bytes]:
        self._has_reader = True
        try:
            yield from self._replayed()
            yield from self._source
        finally:
            self._close_source()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._has_reader = True
        try:
            for chunk in self._replayed():
                yield chunk
            async for chunk in self._source:
                yield chunk
        finally:
            await self._aclose_source()

    def close(self) -> None:
        self._stream.close()
        if not self._has_reader:
            self._close_source()

    async def aclose(self) -> None:
        await self._stream.aclose()
        if not self._has_reader:
            await self._aclose_source()

    def _close_source(self) -> None:
        """The collector would do so late, and on any thread."""
        if inspect.isgenerator(self._source) and not self._source.gi_running:
            self._source.close()

    async def _aclose_source(self) -> None:
        if inspect.isasyncgen(self._source) and not self._source.ag_running:
            await self._source.aclose()


def is_content(reply: Reply, data: bytes) -> bool:
    has_text = characters(reply.read_event(data)) > 0
    return has_text or reply.is_complete or reply.is_between_parts or _is_error(data)


def recoverable_call() -> ModelCall | None:
    """The caller's model call, if its request may be made again."""
    call = None if is_outside() and not Call.program else calling_scope()
    if isinstance(call, ModelCall) and call.may_repeat and has_recoveries_left(call.run):
        return call
    return None


def _try_at(call: ModelCall) -> Stoppable | nullcontext[None]:
    if call.lacks_retries and not call.has_fallbacks and call.attempt is not None:
        return nullcontext()
    return Stoppable(call, lambda: call.may_repeat)


def _is_error(data: bytes) -> bool:
    return data.replace(b" ", b"").startswith((b'{"error"', b'{"type":"error"'))


@cache
def _stream_type(base: type) -> type[_Opening]:
    """httpx checks a stream's class, and a client may be given either of two such libraries."""
    return type("Opening", (_Opening, base), {})


def _opening(response: Any, base: type, call: ModelCall) -> _Opening | None:
    if response.is_closed or not response.is_success:
        return None
    response.stream = opening = _stream_type(base)(response, call)
    return opening


def _send(http: ModuleType, call: ModelCall, request: Any, send: Function) -> Any:
    response = opening = None
    try:
        with _try_at(call):
            response = send()
            if opening := _opening(response, http.SyncByteStream, call):
                opening.read_ahead()
        return response
    except BaseException as error:
        if opening is not None:
            opening.give_up(error)
        if response is not None:
            response.close()
        if isinstance(error, StepStalled):
            raise http.ReadTimeout(str(error), request=request) from error
        raise


async def _send_async(http: ModuleType, call: ModelCall, request: Any, send: Function) -> Any:
    response = opening = None
    try:
        async with _try_at(call):
            response = await send()
            if opening := _opening(response, http.AsyncByteStream, call):
                await opening.aread_ahead()
        return response
    except BaseException as error:
        if opening is not None:
            opening.give_up(error)
        if response is not None:
            await response.aclose()
        if isinstance(error, StepStalled):
            raise http.ReadTimeout(str(error), request=request) from error
        raise


def _choose(
    package: str, send: Function, original: Function, client: Any, request: Any, *a: Any, **k: Any
) -> Function | None:
    if (call := recoverable_call()) is None:
        return None
    whole = partial(original, client, request, *a, **k)
    return partial(send, sys.modules[package], call, request, whole)


def _library(package: str, oldest: str) -> Library:
    # Not `send`, since the OpenAI client reads its replies differently once that is wrapped.
    hooks = [
        Hook(
            f"{package}:{client}._send_handling_auth",
            diverted(_NAME, partial(_choose, package, send)),
            "model requests, to recover them",
        )
        for client, send in (("Client", _send), ("AsyncClient", _send_async))
    ]
    return Library(package, oldest, {package: hooks})


REQUESTS = Integration(_NAME, [_library("httpx", "0.23.0"), _library("httpx2", "2.0.0")])
