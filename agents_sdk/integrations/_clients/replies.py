"""Reads replies in the Chat Completions, Responses and Anthropic Messages formats."""

import json
import re
from contextlib import suppress
from typing import Any

from agents_sdk.integrations._calls.background import job_of
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import characters, field, items
from agents_sdk.integrations._calls.usage import Meter
from agents_sdk.integrations._calls.watches import ModelWatch
from agents_sdk.integrations._clients.tool_loops import TOOL_CALLS_MAX, remember_calls

TOOL_CALL_DELTAS = "response.function_call_arguments.delta", "response.custom_tool_call_input.delta"

_CONTENT = "delta", "content_block", "completion", "b64_json", "partial_image_b64", "audio"
_LAST_EVENTS = "message_stop", "response.completed", "response.incomplete", "response.failed"
_PART_ENDS = "content_block_stop", ".done"
_PING = re.compile(r"(\b|_)(ping|heartbeat|keep.?alive)$")
_TOOL_CALLS = "function_call", "custom_tool_call", "tool_use"


class Reply:
    """Its usage and tool calls, from the whole of it or event by event."""

    def __init__(self, is_known: bool) -> None:
        """Unless its format `is_known`, all that is not a ping counts as content."""
        self._is_known = is_known
        self.meter = Meter()
        self.is_complete = self.is_between_parts = False
        self._calls: dict[object, tuple[object, str, list[object]]] = {}

    @property
    def tool_calls(self) -> dict[object, tuple[str, object]]:
        """The name and the arguments for each call id."""
        return {id: (name, _joined(pieces)) for id, name, pieces in self._calls.values()}

    def read_whole(self, reply: Any) -> object:
        """Returns its content."""
        self.meter.read_whole(reply)
        choices = items(reply, "choices")
        blocks = items(reply, "output") + items(reply, "content")
        calls = [call for each in choices for call in items(each, "message", "tool_calls")]
        for number, each in enumerate(calls):
            self._read_function(number, each)
        for number, each in enumerate(blocks):
            self._read_block(number, each)
        return choices + blocks

    def read_event(self, data: bytes) -> object:
        """Returns its content."""
        try:
            event = json.loads(data)
        except ValueError:
            self.is_complete |= data.startswith(b"[DONE]")
            return None
        if not isinstance(event, dict):
            return None
        kind, index = event.get("type"), event.get("index")
        content = [event.get(each) for each in _CONTENT]
        self.meter.read_event(event)
        for choice in items(event, "choices"):
            content += field(choice, "delta"), field(choice, "text")
            for each in items(choice, "delta", "tool_calls"):
                self._read_function((field(choice, "index"), field(each, "index")), each)
        if kind == "content_block_start":
            self._read_block(index, event.get("content_block"))
        elif kind == "content_block_delta" and index in self._calls:
            self._calls[index][2].append(field(event, "delta", "partial_json"))
        elif kind == "response.output_item.done":
            self._read_block(event.get("output_index"), event.get("item"))
            # Hidden reasoning, and a tool that the provider runs, have no deltas.
            content.append(field(event, "item", "type") != "message" and ".")
        self.is_complete |= kind in _LAST_EVENTS
        if str(kind).endswith(_PART_ENDS) or _is_of_tool_call(event):
            self.is_between_parts = True
        elif self.is_between_parts and characters([event.get("delta"), event.get("choices")]):
            self.is_between_parts = False
        return content if self._is_known or _PING.search(str(kind)) else event

    def _read_function(self, key: object, call: Any) -> None:
        if key not in self._calls:
            self._add(key, field(call, "id"), field(call, "function", "name"))
        if key in self._calls:
            self._calls[key][2].append(field(call, "function", "arguments"))

    def _read_block(self, key: object, block: Any) -> None:
        if field(block, "type") in _TOOL_CALLS:
            arguments = field(block, "arguments") or field(block, "input")
            self._add(
                key, field(block, "call_id") or field(block, "id"), field(block, "name"), arguments
            )

    def _add(self, key: object, id: object, name: object, *pieces: object) -> None:
        if isinstance(name, str) and len(self._calls) < TOOL_CALLS_MAX:
            self._calls[key] = id, name, list(pieces)


class ReplyWatch(ModelWatch):
    """A model call as its client sees it."""

    is_poll = False
    """It fetches a response that an earlier call has asked for."""

    def __init__(self, place: Place, model: object, prompt: object) -> None:
        super().__init__(place, model, prompt)
        self.is_outermost = self.owns_call
        self.reply = Reply(is_known=model is not None)

    def read_event(self, data: bytes) -> None:
        content = self.reply.read_event(data)
        self.call.is_between_parts = self.reply.is_between_parts
        self.heard(content)

    def read_whole(self, reply: object) -> None:
        self.said = characters(self.reply.read_whole(reply))

    def read_json(self, content: bytes | bytearray) -> None:
        with suppress(ValueError):
            self.read_whole(json.loads(content))

    def settle(self, error: BaseException | None) -> None:
        remember_calls(self.call.run, self.reply.tool_calls, self.is_outermost)
        meter = self.reply.meter
        self.usage = usage = meter.usage
        if self.is_poll:
            self.model = usage.model or self.model
        self.job = job_of(meter.id, self.model, meter.is_background, self.is_poll)
        if not self.is_poll:
            self.pay(error)
        elif self.job and (usage.prompt or usage.completion):
            self.model = self.job.model
            self.pay(error)


def _is_of_tool_call(event: dict[str, Any]) -> bool:
    """Anthropic's API holds an argument back until it is whole, also behind a gateway."""
    return (
        field(event, "delta", "type") == "input_json_delta"
        or str(field(event, "content_block", "type")).endswith("tool_use")
        or event.get("type") in TOOL_CALL_DELTAS
        or any(field(each, "delta", "tool_calls") for each in items(event, "choices"))
    )


def _joined(pieces: list[object]) -> object:
    text = "".join(each for each in pieces if isinstance(each, str))
    return text or next((each for each in pieces if each), {})
