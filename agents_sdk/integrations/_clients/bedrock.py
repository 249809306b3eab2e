"""Amazon Bedrock through boto3, or botocore. Calls to other AWS services are left alone."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import starmap
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import field, held, held_items, items
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library, report_if_untested
from agents_sdk.integrations._calls.pauses import rate_limited, sleep_hook
from agents_sdk.integrations._calls.watches import AfterWatch, ModelCall, Watch
from agents_sdk.integrations._calls.wrappers import returned_through, watched, watched_anywhere
from agents_sdk.integrations._clients import streams
from agents_sdk.integrations._clients.events import EVENT_BYTES_MAX
from agents_sdk.integrations._clients.first_content import is_content, recoverable_call
from agents_sdk.integrations._clients.first_items import ReadAhead
from agents_sdk.integrations._clients.replies import Reply
from agents_sdk.integrations._clients.tool_loops import remember_calls

_NAME = "bedrock"
_SERVICES = "bedrock-runtime", "bedrock-agent-runtime", "bedrock-agentcore"
_METRICS = "amazon-bedrock-invocationMetrics"
_COUNT_HEADER = "x-amzn-bedrock-{}-token-count"
# By its name in the Messages format: in Converse, in an invocation's metrics, and in a header.
_COUNTS = {
    "input_tokens": ("inputTokens", "inputTokenCount", "input"),
    "output_tokens": ("outputTokens", "outputTokenCount", "output"),
    "cache_read_input_tokens": (
        "cacheReadInputTokens", "cacheReadInputTokenCount", "cache-read-input"
    ),
    "cache_creation_input_tokens": (
        "cacheWriteInputTokens", "cacheWriteInputTokenCount", "cache-write-input"
    ),
}  # fmt: skip
_CONVERSE_EVENTS = {
    "messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop",
    "metadata",
}  # fmt: skip

_unread_bodies: WeakKeyDictionary[Any, Watch] = WeakKeyDictionary()


class _Call(streams.ClientCall):
    """Also the call of a hosted agent or a knowledge base, which names no model."""

    provider = "aws"
    has_plain_items = True

    def returned(self, result: Any) -> None:
        if (stream := _stream_in(result)) is not None:
            self.follow(stream, is_async=False)
        else:
            self.finish(self.whole(result))

    def whole(self, result: Any) -> object:
        return None

    def read_item(self, item: Any) -> None:
        for each in self.events_of(item):
            self.read_event(streams.encoded(each))

    @staticmethod
    def events_of(item: Any) -> Iterator[dict[str, Any]]:
        yield {"delta": item}


class _Converse(_Call):
    def whole(self, result: Any) -> object:
        blocks = items(result, "output", "message", "content")
        content = [_tool_use(each["toolUse"]) if "toolUse" in each else each for each in blocks]
        return {"content": content, **_billing(result)}

    @staticmethod
    def events_of(item: Any) -> Iterator[dict[str, Any]]:
        """The stream's last event is its metadata."""
        return filter(None, starmap(_as_messages_event, item.items()))


class _Invoke(_Call):
    """Each family of models has its own format, but Bedrock counts the tokens of all."""

    def whole(self, result: Any) -> object:
        _unread_bodies[result["body"]] = AfterWatch(self.place, self._read_tool_calls)
        headers = result["ResponseMetadata"]["HTTPHeaders"]
        counts = {name: headers.get(_COUNT_HEADER.format(at[2]), 0) for name, at in _COUNTS.items()}
        self.has_begun = True
        return {"usage": {name: int(each) for name, each in counts.items()}}

    def _read_tool_calls(self, body: bytes) -> None:
        reply = Reply(is_known=True)
        reply.read_whole(_parsed(body))
        remember_calls(self.call.run, reply.tool_calls, self.call.is_by_hand)

    @staticmethod
    def events_of(item: Any) -> Iterator[dict[str, Any]]:
        event = _parsed(field(item, "chunk", "bytes"))
        metrics = event.pop(_METRICS, None)
        if metrics and event.get("type") != "message_stop":
            yield {"usage": _usage(metrics)}
        if "type" in event or "choices" in event:
            yield event
        elif event.keys() <= _CONVERSE_EVENTS:
            yield from _Converse.events_of(event)
        else:
            yield {"delta": event}


def _stream_in(result: Any) -> Any:
    return next((each for each in result.values() if hasattr(each, "get_initial_response")), None)


def _as_messages_event(kind: str, event: Any) -> dict[str, Any] | None:
    index = field(event, "contentBlockIndex")
    if kind == "contentBlockDelta":
        delta = event["delta"]
        if "toolUse" in delta:
            delta = {"type": "input_json_delta", "partial_json": delta["toolUse"].get("input")}
        elif "reasoningContent" in delta:
            delta = {"type": "thinking_delta", **delta["reasoningContent"]}
        elif "text" in delta:
            delta = {"type": "text_delta", **delta}
        return {"type": "content_block_delta", "index": index, "delta": delta}
    if kind == "contentBlockStart" and (tool := field(event, "start", "toolUse")):
        return {"type": "content_block_start", "index": index, "content_block": _tool_use(tool)}
    if kind == "contentBlockStop":
        return {"type": "content_block_stop", "index": index}
    return {"type": "message_stop", **_billing(event)} if kind == "metadata" else None


def _tool_use(tool: Any) -> dict[str, Any]:
    names = {"id": "toolUseId", "name": "name", "input": "input"}
    return {"type": "tool_use", **{name: tool.get(key) for name, key in names.items()}}


def _billing(reply: Any) -> dict[str, Any]:
    return {
        "usage": _usage(reply.get("usage")),
        "service_tier": field(reply, "serviceTier", "type"),
    }


def _usage(told: Any) -> dict[str, Any]:
    usage = {name: field(told, at[0]) or field(told, at[1]) for name, at in _COUNTS.items()}
    by_lifetime = {
        f"ephemeral_{each['ttl']}_input_tokens": each["inputTokens"]
        for each in items(told, "cacheDetails")
    }
    return {**usage, "cache_creation": by_lifetime}


def _parsed(body: object) -> dict[str, Any]:
    """A request's body may be a file, which is not ours to read."""
    if isinstance(body, str | bytes | bytearray) and len(body) < EVENT_BYTES_MAX:
        with suppress(ValueError, RecursionError):
            found = json.loads(body)
            return found if isinstance(found, dict) else {}
    return {}


def _converse(place: Place, request: Any) -> _Call:
    *earlier, last = held_items(request, "messages") or [None]
    blocks = held_items(last, "content")
    results = [held(each, "toolResult") for each in blocks]
    by_id = {held(each, "toolUseId"): held(each, "content") for each in results if each}
    if nudges := streams.nudges_for(place, by_id):
        for at, each in enumerate(results):
            if note := nudges.get(held(each, "toolUseId")):
                blocks[at] = {"toolResult": {**each, "content": [*each["content"], {"text": note}]}}
        request["messages"] = [*earlier, {**last, "content": blocks}]
    prompt = [request.get(each) for each in ("system", "messages", "toolConfig")]
    return _Converse(place, request.get("modelId"), prompt)


def _invoke(place: Place, request: Any) -> _Call:
    body = _parsed(request.get("body"))
    if (amended := streams.with_results_recorded(place, body)) is not body:
        request["body"] = json.dumps(amended)
    call = _Invoke(place, request.get("modelId"), body)
    call.call.may_repeat = bool(body)  # Not a file, which the first request has used up.
    return call


def _call(place: Place, client: Any, operation: str, request: Any) -> Watch | None:
    service = client.meta.service_model
    if service.service_name not in _SERVICES:
        return None
    report_if_untested(_LIBRARY, sys.modules["botocore"].__version__)
    if operation.startswith("Converse"):
        call = _converse(place, request)
    elif operation.startswith("InvokeModel"):
        call = _invoke(place, request)
    elif (
        operation == "RetrieveAndGenerate"
        or service.operation_model(operation).has_event_stream_output
    ):
        call = _Call(place, None, None)
        call.call.may_repeat = False  # An agent may have run its tools by then.
    else:
        return None
    call.call.allow(client.meta.config.read_timeout)
    return call


def _read_ahead(result: Any, client: Any, operation: str, request: Any) -> None:
    kind = _STREAMED.get(operation)
    if kind is None or recoverable_call() is None:
        return
    stream, reply = _stream_in(result), Reply(is_known=True)

    def has_content(frame: Any) -> bool:
        events = kind.events_of(stream._parse_event(frame))
        return any(is_content(reply, streams.encoded(each)) for each in events)

    try:
        stream._event_generator = ReadAhead(has_content).read(stream._event_generator)
    except BaseException:
        stream.close()
        raise


def _body_read(body: Any, amt: int | None = None) -> Watch | None:
    return _unread_bodies.pop(body, None) if amt is None else None


def _rate_limit(place: Place, *_: Any, **__: Any) -> Watch | None:
    return rate_limited(place) if isinstance(place.scope, ModelCall) else None


_STREAMED: dict[str, type[_Call]] = {
    "ConverseStream": _Converse,
    "InvokeModelWithResponseStream": _Invoke,
}
_CALL = "botocore.client:BaseClient._make_api_call"
_STREAM = "botocore.eventstream:EventStream"
_HOOKS = {
    "botocore": [],
    "botocore.client": [
        Hook(_CALL, returned_through(_NAME, _read_ahead), "model calls"),
        Hook(_CALL, watched(_NAME, _call), "model calls"),
        Hook(f"{_STREAM}.__iter__", watched_anywhere(_NAME, streams.reading), "streams"),
        Hook(f"{_STREAM}.close", watched_anywhere(_NAME, streams.closing), "streams"),
        Hook("botocore.response:StreamingBody.read", watched_anywhere(_NAME, _body_read), "tools"),
        Hook(
            "botocore.retries.bucket:TokenBucket.acquire",
            watched(_NAME, _rate_limit),
            "rate limiters",
        ),
        sleep_hook(_NAME, "botocore.endpoint:time", "Endpoint._needs_retry", in_model_call=True),
    ],
}
_LIBRARY = Library("botocore", "1.38.0", _HOOKS, has_other_uses=True)
BEDROCK = Integration(_NAME, [_LIBRARY])
