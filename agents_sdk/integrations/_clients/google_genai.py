"""The `google-genai` client, for Gemini and Vertex AI. It may use httpx, requests or aiohttp."""

import inspect
import json
import re
from functools import partial
from typing import Any

from agents_sdk.integrations._calls.answers import Answers
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import characters, field, held, held_items, items
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import declare_tenacity, sleep_hook
from agents_sdk.integrations._calls.watches import AfterWatch, RaisingToolWatch, Watch
from agents_sdk.integrations._calls.wrappers import Function, diverted, watched, watched_anywhere
from agents_sdk.integrations._clients import streams
from agents_sdk.integrations._clients.bodies import Body
from agents_sdk.integrations._clients.first_content import recoverable_call
from agents_sdk.integrations._clients.first_items import ReadAhead

_NAME = "google-genai"
# Not counting tokens, nor starting a batch or a video, which only queue the work.
_MODEL_CALL = re.compile(
    r"([^/]+):(generateContent|streamGenerateContent|embedContent|batchEmbedContents|predict)(\?|$)"
)
_VALUES = "stringValue", "numberValue", "boolValue"
_PROMPT = "systemInstruction", "contents", "tools", "content", "requests", "instances"


class _Generation(streams.ClientCall):
    provider = "google"

    def __init__(self, place: Place, model: str, request: Any, is_async: bool) -> None:
        prompt = [field(request.data, each) for each in _PROMPT]
        _record_results(place, request.data)
        super().__init__(place, model, prompt)
        self.call.lacks_retries = True
        self.call.allow(request.timeout)
        self.may_hold_back = bool(field(request.data, "tools"))
        self._is_async = is_async
        self._calls_seen = 0

    def returned(self, result: Any) -> None:
        if isinstance(result.response_stream, list):
            self.has_begun = True
            self.finish(self._as_chat(result.json, "message"))
        else:
            self.follow(result, self._is_async)

    def read_item(self, item: Any) -> None:
        self.read_event(streams.encoded(self._as_chat(item, "delta")))

    def disconnect(self, stream: Any) -> object:
        response = stream.response_stream
        return (
            response.aclose()
            if self._is_async and hasattr(response, "aclose")
            else response.close()
        )

    def _as_chat(self, reply: Any, key: str) -> dict[str, Any]:
        choices = [
            {"index": each.get("index", 0), key: self._message(items(each, "content", "parts"))}
            for each in items(reply, "candidates")
        ]
        usage = _usage(field(reply, "usageMetadata"))
        return {"choices": choices, "usage": usage, "model": field(reply, "modelVersion")}

    def _message(self, parts: list[Any]) -> dict[str, Any]:
        message: dict[str, Any] = {}
        for part in parts:
            if call := part.get("functionCall"):
                # Vertex AI can stream the arguments, in parts that have no name.
                self._calls_seen += "name" in call
                pieces = (
                    str(each.get(key, "")) for each in items(call, "partialArgs") for key in _VALUES
                )
                arguments = json.dumps(call["args"]) if "args" in call else "".join(pieces)
                function = {"name": call.get("name"), "arguments": arguments}
                message.setdefault("tool_calls", []).append(
                    {"index": self._calls_seen, "id": call.get("name"), "function": function}
                )
            elif "text" in part:
                kind = "reasoning_content" if part.get("thought") else "content"
                message[kind] = message.get(kind, "") + part["text"]
            else:
                message.setdefault("parts", []).append(part)
        return message


def _record_results(place: Place, request: Any) -> None:
    """Those of the last message. They go by name, since Gemini's calls need not have ids."""
    *earlier, last = held_items(request, "contents") or [None]
    parts = held_items(last, "parts")
    results = [held(each, "functionResponse") for each in parts]
    by_name = {held(each, "name"): held(each, "response") for each in results if each}
    if nudges := streams.nudges_for(place, by_name):
        for at, each in enumerate(results):
            if note := nudges.get(held(each, "name")):
                noted = {**each, "response": {**each["response"], "note": note}}
                parts[at] = {**parts[at], "functionResponse": noted}
        request["contents"] = [*earlier, {**last, "parts": parts}]


def _usage(told: Any) -> dict[str, Any] | None:
    if not told:
        return None

    def total(*names: str) -> int:
        return sum(told.get(f"{each}TokenCount") or 0 for each in names)

    def by_modality(name: str) -> dict[str, int]:
        details = (each for each in items(told, name) if "modality" in each)
        return {f"{each['modality'].lower()}_tokens": each.get("tokenCount") for each in details}

    return {
        "prompt_tokens": total("prompt", "toolUsePrompt"),
        "completion_tokens": total("candidates", "thoughts"),
        "cached_tokens": total("cachedContent"),
        "prompt_tokens_details": by_modality("promptTokensDetails"),
        "completion_tokens_details": by_modality("candidatesTokensDetails"),
    }


def _generation(
    is_async: bool, place: Place, client: Any, /, http_request: Any, *_: Any, **__: Any
) -> Watch | None:
    if not (match := _MODEL_CALL.search(http_request.url)):
        return None
    declare_tenacity(GOOGLE_GENAI, "google.genai")
    return _Generation(place, match[1], http_request, is_async)


def _opening(original: Function, /, *args: Any, **kwargs: Any) -> Function | None:
    if recoverable_call() is None:
        return None
    return partial(_read_ahead, partial(original, *args, **kwargs))


async def _read_ahead(request: Function) -> Any:
    result = await request()
    response = result.response_stream
    if type(response).__module__.startswith("aiohttp."):
        ahead = ReadAhead(lambda item: characters(json.loads(item)))
        try:
            # It is handed over once, so that its reader alone keeps it alive.
            result._aiter_response_stream = [
                await ahead.read_async(result._aiter_response_stream())
            ].pop
        except BaseException:
            response.close()
            raise
    return result


class _Interaction(streams.ClientCall):
    """The Interactions API, which always uses httpx."""

    provider = "google"

    def __init__(self, place: Place, body: Any, is_async: bool) -> None:
        prompt = [body.get(each) for each in ("system_instruction", "input", "tools")]
        super().__init__(place, body.get("model") or body.get("agent"), prompt)
        self.call.may_repeat = body.get("background") is not True
        self._is_async = is_async

    def returned(self, result: Any) -> None:
        if result.is_closed:
            self.finish(result.json())
        else:
            Body(self, result, False, self._is_async)
            self.owns_call = False

    def read_whole(self, reply: Any) -> None:
        super().read_whole({"content": items(reply, "steps"), "usage": _interaction_usage(reply)})

    def read_event(self, data: bytes) -> None:
        event = json.loads(data) if data.startswith(b"{") else {}
        kind, usage = event.get("event_type"), _interaction_usage(event.get("interaction"))
        kinds = {"step.stop": "content_block_stop", "interaction.completed": "message_stop"}
        translated = {"type": kinds.get(kind or ""), "delta": event.get("delta"), "usage": usage}
        super().read_event(json.dumps(translated).encode())


def _interaction_usage(interaction: Any) -> dict[str, Any]:
    def total(*names: str) -> int:
        return sum(field(interaction, "usage", f"total_{each}_tokens") or 0 for each in names)

    return {
        "prompt_tokens": total("input", "tool_use"),
        "completion_tokens": total("output", "thought"),
        "cached_tokens": total("cached"),
    }


def _interaction(place: Place, sdk: Any, /, *, request: Any, **_: Any) -> Watch | None:
    if request.method != "POST" or not request.url.path.endswith("/interactions"):
        return None
    is_async = inspect.iscoroutinefunction(getattr(sdk, "do_request_async", None))
    watch = _Interaction(place, json.loads(request.content), is_async)
    watch.call.allow(field(request.extensions, "timeout", "read"))
    return watch


def _tool(place: Place, args: Any, function_to_invoke: Any) -> Watch:
    return RaisingToolWatch(place, function_to_invoke.__name__, args, answers=Answers(None))


def _live_message(place: Place, session: Any) -> Watch:
    """A socket outlives its replies and may rightly be quiet, so it is progress but no step."""

    def hear(message: Any) -> None:
        parts = items(message, "server_content", "model_turn", "parts")
        if message.tool_call or characters(parts) or any(each.inline_data for each in parts):
            place.scope.run.session.touch()

    return AfterWatch(place, hear)


_API, _EXTRAS = "google.genai._api_client", "google.genai._extra_utils"
_SDK, _RETRIES = "google.genai._gaos.basesdk", "google.genai._gaos.utils.retries"
_BACKOFFS = "retry_with_backoff", "retry_with_attempt_count_backoff"
_LIVE = "google.genai.live"
_READING = watched_anywhere(_NAME, streams.reading)
_HOOKS = {
    "google.genai": [],
    _API: [
        Hook(f"{_API}:BaseApiClient._async_request", diverted(_NAME, _opening), "model calls"),
        *(
            Hook(
                f"{_API}:BaseApiClient.{name}",
                watched(_NAME, partial(_generation, "async" in name)),
                "model calls",
            )
            for name in ("_request", "_async_request")
        ),
        Hook(f"{_API}:HttpResponse.segments", _READING, "streams"),
        Hook(f"{_API}:HttpResponse.async_segments", _READING, "streams"),
        sleep_hook(_NAME, f"{_API}:asyncio", "BaseApiClient._async_request_once"),
    ],
    _EXTRAS: [
        Hook(f"{_EXTRAS}:invoke_function_from_dict_args{kind}", watched(_NAME, _tool), "tools")
        for kind in ("", "_async")
    ],
    _SDK: [
        Hook(f"{_SDK}:{method}", watched(_NAME, _interaction), "interactions")
        for method in ("BaseSDK.do_request", "AsyncBaseSDK.do_request_async")
    ],
    _RETRIES: [
        sleep_hook(_NAME, f"{_RETRIES}:time", *_BACKOFFS),
        sleep_hook(_NAME, f"{_RETRIES}:asyncio", *(f"{each}_async" for each in _BACKOFFS)),
    ],
    _LIVE: [Hook(f"{_LIVE}:AsyncSession._receive", watched(_NAME, _live_message), "Live events")],
}
GOOGLE_GENAI = Integration(_NAME, [Library("google-genai", "2.34.0", _HOOKS, later_majors=1)])
