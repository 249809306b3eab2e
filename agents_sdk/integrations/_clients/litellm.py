"""LiteLLM. For some providers it calls the `openai` client, which then follows the reply.

The hooks are one level below its public functions, which programs import by name.
"""

import inspect
import sys
import weakref
from functools import partial
from typing import Any

from agents_sdk._model.owner import for_nobody
from agents_sdk.integrations._calls.calls import Place, place_of
from agents_sdk.integrations._calls.content import field, held
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import declare_tenacity, sleep_hook
from agents_sdk.integrations._calls.watches import AfterWatch, ModelCall, Watch
from agents_sdk.integrations._calls.wrappers import (
    Function,
    around_async_items,
    around_items,
    diverted,
    each_read,
    watched,
    watched_anywhere,
)
from agents_sdk.integrations._clients import streams
from agents_sdk.integrations._clients.events import Events

_NAME = "litellm"
# The first arguments of each kind of call.
_POSITIONAL = {
    "chat_completions": ("model", "messages"),
    "embeddings": ("model", "input"),
    "messages": ("max_tokens", "messages", "model"),
    "responses": ("input", "model"),
}
_PROMPT = "system", "instructions", "messages", "input", "prompt", "tools"
_TEXT = "atext_completion"
_RETURNS_COROUTINE = "acompletion", "aembedding", "aresponses", "is_async"
_METADATA = "metadata", "litellm_metadata"
_READ, _CLOSE = each_read(_NAME, streams.reading_one), watched_anywhere(_NAME, streams.closing)
_WRAPS = {"__next__": _READ, "__anext__": _READ, "close": _CLOSE, "aclose": _CLOSE}

_under_way: weakref.WeakKeyDictionary[ModelCall, weakref.ref["_Call"]] = weakref.WeakKeyDictionary()
_responses: weakref.WeakKeyDictionary[ModelCall, weakref.ref[Any]] = weakref.WeakKeyDictionary()


class _Call(streams.ClientCall):
    inner_stream: Any = None
    """One that the call, or the stream that it returns, reads by itself."""

    def __init__(self, place: Place, request: dict[str, Any], is_async: bool) -> None:
        provider, _, model = request["model"].partition("/")
        if not (model and provider in sys.modules["litellm"].provider_list):
            provider, model = request.get("custom_llm_provider"), request["model"]
        super().__init__(place, model, [request.get(each) for each in _PROMPT])
        self.call.has_known_format = provider == "anthropic"
        self.call.lacks_retries = True
        is_routed = any(held(request.get(each), "model_group") for each in _METADATA)
        self.call.has_fallbacks |= is_routed or bool(request.get("fallbacks"))
        self.call.allow(request.get("timeout") or request.get("request_timeout"))
        self.provider = provider
        self.may_hold_back = bool(request.get("tools"))
        self._is_async = is_async
        self._events = Events()
        _under_way[self.call] = weakref.ref(self)

    def returned(self, result: Any) -> None:
        is_cached = field(result, "_hidden_params", "cache_hit") is True or (
            field(result, "custom_llm_provider") == "cached_response"
        )
        if is_cached:
            self.call.payers += 1
        if not any(hasattr(result, each) for each in ("__next__", "__anext__")):
            self.finish(result)
            return
        # Providers and bridges between its APIs bring their own classes.
        for name, wrap in _WRAPS.items() if not _is_generator(result) else ():
            owner = next((each for each in type(result).__mro__ if name in vars(each)), None)
            if owner is not None:
                LITELLM.patch(owner, name, wrap)
        self.follow(result, self._is_async)

    def for_caller(self, result: Any) -> Any:
        """A generator's class cannot be wrapped."""
        if not _is_generator(result):
            return result
        relay = around_async_items if inspect.isasyncgen(result) else around_items
        return relay(lambda: result, partial(streams.reading, result))()

    def read_item(self, item: Any) -> None:
        if isinstance(item, bytes | str):
            for data in self._events.feed(item.encode() if isinstance(item, str) else item):
                self.read_event(data)
        elif isinstance(item, dict):
            self.read_event(streams.encoded(item))
        else:
            # A chunk's usage may be LiteLLM's own estimate.
            data = item.model_dump_json(exclude={"usage"}, exclude_none=True, warnings=False)
            self.read_event(data.encode())
            self.read_usage(item)

    def read_usage(self, item: Any) -> None:
        if usage := field(item, "_hidden_params", "usage"):
            self.reply.meter.read_whole({"usage": usage})

    def stream_ended(self, stream: Any) -> None:
        """It keeps the usage from a caller who has not asked for it."""
        stream = stream if hasattr(stream, "final_usage") else self.inner_stream
        if hasattr(stream, "final_usage") and (usage := stream.final_usage()):
            if not stream.sent_last_chunk:  # Until then, the count of output is a placeholder.
                usage = {**dict(usage), "completion_tokens": 0, "total_tokens": 0}
            self.reply.meter.read_whole({"usage": usage})

    def disconnect(self, stream: Any) -> object:
        """Not every stream of every version can close the response that it reads."""
        found = _responses.get(self.call)
        close = field((found and found()) or stream, "aclose" if self._is_async else "close")
        return close and close()


def _sent(place: Place, *_: Any, **__: Any) -> Watch | None:
    if not isinstance(call := place.scope, ModelCall):
        return None
    return AfterWatch(place, lambda response: _responses.update({call: weakref.ref(response)}))


def _is_generator(result: object) -> bool:
    return inspect.isgenerator(result) or inspect.isasyncgen(result)


def _call(
    is_async: bool, place: Place, dispatch: Any, args: Any, kwargs: Any, **_: Any
) -> Watch | None:
    return _call_of(is_async, _POSITIONAL.get(dispatch.route.value), place, args, kwargs)


def _undispatched(target: str, is_async: bool, names: tuple[str, ...]) -> Hook:
    """`text_completion`, the adapters and the `LiteLLM` class go past the dispatcher."""

    def start(place: Place, /, *args: Any, **kwargs: Any) -> Watch | None:
        return _call_of(is_async, names, place, args, kwargs)

    return Hook(target, watched(_NAME, start), "model calls", in_importers=target.endswith(_TEXT))


def _call_of(
    is_async: bool, names: tuple[str, ...] | None, place: Place, args: Any, kwargs: Any
) -> Watch | None:
    request = {**dict(zip(names or (), args, strict=False)), **kwargs}
    if names is None or not isinstance(request.get("model"), str):
        return None
    if not is_async and any(request.get(each) is True for each in _RETURNS_COROUTINE):
        return None
    if (amended := streams.with_results_recorded(place, request)) is not request:
        kwargs.update({key: amended[key] for key in kwargs})
    return _Call(place, request, is_async)


def _amendable(
    original: Function, dispatch: Any, args: Any, kwargs: Any, **more: Any
) -> Function | None:
    """Under `recover`, puts the messages where a copy that has a nudge can take their place."""
    if not ((place := place_of(_NAME)) and place.scope.run.options.recover):
        return None
    named = dict(zip(_POSITIONAL.get(dispatch.route.value, ()), args, strict=False))
    if 1 < len(args) == len(named) and not named.keys() & kwargs:
        args, kwargs = (), {**named, **kwargs}
    return partial(original, dispatch, args, dict(kwargs), **more)


def _inner_read(place: Place, stream: Any) -> Watch | None:
    """A call may read a stream by itself, and return the whole reply."""
    if streams.reading(stream) or not isinstance(place.scope, ModelCall):
        return None
    call = (found := _under_way.get(place.scope)) and found()
    if not call:
        return None
    call.inner_stream = stream
    return AfterWatch(place, call.read_usage if call.is_left_to_inner_client else call.read_item)


def _logging(original: Function, /, *args: Any, **kwargs: Any) -> Function:
    """Its logging is no session's work. An abort must not drop it, nor its queue excuse a stall."""
    return for_nobody()(partial(original, *args, **kwargs))


def _retries(place: Place, *_: Any, **__: Any) -> None:
    declare_tenacity(LITELLM, "litellm")


_DISPATCH = "litellm.rust_bridge.dispatch:PublicDispatch"
_STREAM = "litellm.litellm_core_utils.streaming_handler"
_POOL = "litellm.litellm_core_utils.thread_pool_executor"
_ROUTER, _HOST = "litellm.router", "litellm.router_python_host"
_HOOKS = {
    "litellm": [
        Hook(f"{_DISPATCH}.run", watched(_NAME, partial(_call, False)), "model calls"),
        Hook(f"{_DISPATCH}.arun", watched(_NAME, partial(_call, True)), "model calls"),
        Hook(f"{_DISPATCH}.run", diverted(_NAME, _amendable), "model calls"),
        Hook(f"{_DISPATCH}.arun", diverted(_NAME, _amendable), "model calls"),
        _undispatched("litellm.main:completion", False, _POSITIONAL["chat_completions"]),
        _undispatched("litellm.main:acompletion", True, _POSITIONAL["chat_completions"]),
        _undispatched(f"litellm.main:{_TEXT}", True, ("model",)),
        *(
            Hook(f"litellm:{each}_with_retries", watched(_NAME, _retries), "pauses between retries")
            for each in ("completion", "acompletion", "responses", "aresponses")
        ),
        *(
            Hook(f"httpx:{each}._send_handling_auth", watched(_NAME, _sent), "connections")
            for each in ("Client", "AsyncClient")
        ),
    ],
    _STREAM: [
        Hook(f"{_STREAM}:CustomStreamWrapper.{each}", watched(_NAME, _inner_read), "tokens")
        for each in ("__next__", "__anext__")
    ],
    _POOL: [
        Hook(
            f"{_POOL}:BoundedLoggingThreadPoolExecutor.submit",
            diverted(_NAME, _logging),
            "which work is its logging",
        )
    ],
    _HOST: [
        sleep_hook(_NAME, f"{_HOST}:time", "PythonHost.sleep_sync", since="1.115.1"),
        sleep_hook(_NAME, f"{_HOST}:asyncio", "PythonHost.sleep", since="1.115.1"),
    ],
    _ROUTER: [
        sleep_hook(_NAME, f"{_ROUTER}:asyncio", "Router.async_function_with_retries")._replace(
            replaced_by=_HOST
        )
    ],
}
LITELLM = Integration(_NAME, [Library("litellm", "1.105.3", _HOOKS)])
