"""What the `openai` and `anthropic` clients share: every call goes through `request`."""

from typing import Any

from agents_sdk.integrations._bodies import Body
from agents_sdk.integrations._calls import Pause, Place
from agents_sdk.integrations._content import field
from agents_sdk.integrations._hooks import Hook
from agents_sdk.integrations._replies import ReplyWatch
from agents_sdk.integrations._tool_loops import record_results
from agents_sdk.integrations._watches import ModelCall, Watch
from agents_sdk.integrations._wrappers import watched

_PROMPT = "system", "instructions", "messages", "input", "prompt", "tools"


def client_hooks(name: str) -> list[Hook]:
    clients = [f"{name}._base_client:{kind}APIClient" for kind in ("Sync", "Async")]
    return [
        *(Hook(f"{each}.request", watched(name, _request), "model calls") for each in clients),
        *(Hook(f"{each}._sleep_for_retry", watched(name, _backoff)) for each in clients),
    ]


def _request(
    place: Place, client: Any, cast_to: Any, options: Any, *_: Any, stream: bool = False, **__: Any
) -> Watch | None:
    body = options.json_data
    if not stream and field(body, "model") is None:
        return None
    return _Request(place, body, stream, hasattr(client, "__aenter__"))


def _backoff(place: Place, *_: Any, **__: Any) -> Watch | None:
    return Watch(place, Pause(place, "retry")) if isinstance(place.scope, ModelCall) else None


class _Request(ReplyWatch):
    def __init__(self, place: Place, body: Any, wants_events: bool, is_async: bool) -> None:
        if not isinstance(place.scope, ModelCall):
            record_results(place, body)
        super().__init__(place, field(body, "model"), [field(body, each) for each in _PROMPT])
        self._wants_events, self._is_async = wants_events, is_async

    def ended(self, error: BaseException | None) -> None:
        # `parse()` raises with the reply if that was cut short.
        result = self.result if error is None else field(error, "completion")
        self.result = None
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
