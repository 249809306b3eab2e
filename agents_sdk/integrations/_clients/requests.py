"""What the `openai` and `anthropic` clients share: every call goes through `request`."""

import re
from typing import Any

from agents_sdk.integrations._calls.calls import Pause, Place
from agents_sdk.integrations._calls.content import field
from agents_sdk.integrations._calls.hooks import Hook
from agents_sdk.integrations._calls.watches import ModelCall, Watch
from agents_sdk.integrations._calls.wrappers import watched
from agents_sdk.integrations._clients.bodies import Body
from agents_sdk.integrations._clients.replies import ReplyWatch
from agents_sdk.integrations._clients.tool_loops import record_results

_PROMPT = "system", "instructions", "messages", "input", "prompt", "tools"
_STORED_RESPONSE = re.compile(r"/responses/[^/]+(/cancel)?$")


def client_hooks(name: str) -> list[Hook]:
    clients = [f"{name}._base_client:{kind}APIClient" for kind in ("Sync", "Async")]
    return [
        *(Hook(f"{each}.request", watched(name, _request), "model calls") for each in clients),
        *(
            Hook(f"{each}._sleep_for_retry", watched(name, _backoff), "pauses between retries")
            for each in clients
        ),
        *(
            Hook(
                f"{each}._process_response", watched(name, _parsing), "the usage of refused replies"
            )
            for each in clients
        ),
    ]


def _request(
    place: Place, client: Any, cast_to: Any, options: Any, *_: Any, stream: bool = False, **__: Any
) -> Watch | None:
    body = options.json_data
    is_poll = not body and bool(_STORED_RESPONSE.search(str(field(options, "url"))))
    # A stored prompt may name the model.
    if not (stream or field(body, "model") or field(body, "prompt", "id")):
        return _Poll(place, client) if is_poll else None
    options.json_data = record_results(place, body, not isinstance(place.scope, ModelCall))
    request = _Request(place, body, stream, hasattr(client, "__aenter__"))
    request.provider, request.is_poll = _url(client), is_poll
    is_given = type(options.timeout).__name__ != "NotGiven"
    request.call.has_known_format = field(body, "model") is not None
    request.call.may_repeat = field(body, "background") is not True
    request.call.allow(options.timeout if is_given else client.timeout)
    return request


def _parsing(place: Place, client: Any, *, options: Any, response: Any, **_: Any) -> Watch | None:
    is_model_call = isinstance(place.scope, ModelCall)
    return _Parsing(place, options.json_data, response) if is_model_call else None


def _backoff(place: Place, *_: Any, **__: Any) -> Watch | None:
    return Watch(place, Pause(place, "retry")) if isinstance(place.scope, ModelCall) else None


def _url(client: Any) -> str:
    return str(field(client, "base_url"))


def _asked(body: Any) -> tuple[object, object]:
    return field(body, "model"), [field(body, each) for each in _PROMPT]


class _Parsing(Watch):
    """A reply that does not fit its schema, or was cut short, raises. It is paid for even so."""

    def __init__(self, place: Place, body: Any, response: Any) -> None:
        super().__init__(place, None)
        self._body, self._response = body, response

    def ended(self, error: BaseException | None) -> None:
        if error is not None and self._response.is_closed:
            watch = ReplyWatch(self.place, *_asked(self._body))
            watch.provider = str(self._response.url.join("/"))
            watch.read_json(self._response.content)
            watch.call.payers += 1
            watch.settle(error)


class _Poll(Watch):
    """It is no step, and no progress until it brings the finished response."""

    def __init__(self, place: Place, client: Any) -> None:
        super().__init__(place, None)
        self._client = client

    def ended(self, error: BaseException | None) -> None:
        if isinstance(self.place.scope, ModelCall):
            self.place.scope.payers += 1
        result, response = self.result, field(self.result, "http_response")
        is_open = response is not None and not response.is_closed
        if response is not None and not is_open:
            result = response.json() if response.content else None
        if is_open or field(result, "usage"):
            watch = ReplyWatch(self.place, None, None)
            watch.provider, watch.is_poll = _url(self._client), True
            if is_open:
                Body(watch, response, False, hasattr(self._client, "__aenter__"))
            else:
                watch.read_whole(result)
                watch.settle(None)


class _Request(ReplyWatch):
    def __init__(self, place: Place, body: Any, wants_events: bool, is_async: bool) -> None:
        super().__init__(place, *_asked(body))
        self._wants_events, self._is_async = wants_events, is_async

    def ended(self, error: BaseException | None) -> None:
        result, self.result = self.result, None
        if result is None:
            return
        response = field(result, "http_response") or field(result, "response")
        if not hasattr(response, "iter_bytes"):
            self.read_whole(result)
        elif self._wants_events or not response.is_closed:
            Body(self, response, self._wants_events, self._is_async)
            self.owns_call = False
            return
        elif "json" in response.headers.get("content-type", ""):
            self.read_json(response.content)
        self.call.payers += 1
        self.settle(None)
