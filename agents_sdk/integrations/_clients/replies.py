"""Reads replies in the Chat Completions, Responses and Anthropic Messages formats."""

import hashlib
import json
import re
from contextlib import suppress
from typing import Any

from agents_sdk.integrations._calls.background import job_of
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import (
    Part,
    characters,
    delta_of,
    field,
    items,
    total_length,
)
from agents_sdk.integrations._calls.usage import Meter
from agents_sdk.integrations._calls.watches import ModelWatch
from agents_sdk.integrations._clients.shapes import Shape, decoded, shape_of
from agents_sdk.integrations._clients.tool_loops import TOOL_CALLS_MAX, remember_calls

TOOL_CALL_DELTAS = "response.function_call_arguments.delta", "response.custom_tool_call_input.delta"

ARGUMENTS_KEPT_MAX = 1 << 20

_CONTENT = "content_block", "completion", "b64_json", "partial_image_b64", "audio"
_LAST_EVENTS = (
    "message_stop", "response.completed", "response.done", "response.failed", "response.incomplete",
)  # fmt: skip
_PART_ENDS = "content_block_stop", ".done"
_PING = re.compile(r"(\b|_)(ping|heartbeat|keep.?alive)$")
_TOOL_CALLS = "function_call", "custom_tool_call", "tool_use"
_PARSED_BEFORE_SHAPE = 4


class _Arguments:
    """A tool call's, piece by piece. Long ones are kept as a digest, which compares as well."""

    def __init__(self, whole: object = None) -> None:
        self._whole = whole
        self._text = bytearray()
        self._digest: Any = None
        self.add(whole)

    def add(self, piece: object) -> None:
        if not isinstance(piece, str):
            self._whole = self._whole or piece
            return
        self._text += piece.encode(errors="surrogatepass")
        if len(self._text) > ARGUMENTS_KEPT_MAX or self._digest:
            self._digest = self._digest or hashlib.sha256()
            self._digest.update(self._text)
            self._text.clear()

    @property
    def value(self) -> object:
        if self._digest:
            return self._digest.digest()
        return self._text.decode(errors="surrogatepass") or self._whole or {}


class Reply:
    """Its usage and tool calls, from the whole of it or event by event."""

    def __init__(self, is_known: bool) -> None:
        """Unless its format `is_known`, all that is not a ping counts as content."""
        self._is_known = is_known
        self.meter = Meter()
        self.is_complete = self.is_between_parts = False
        self._calls: dict[object, tuple[object, str, _Arguments]] = {}
        self.extended: list[_Arguments] = []
        """The arguments that the latest event added to."""

    @property
    def tool_calls(self) -> dict[object, tuple[str, object]]:
        """The name and the arguments for each call id."""
        return {id: (name, arguments.value) for id, name, arguments in self._calls.values()}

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
        self.extended = []
        try:
            event = json.loads(data)
        except ValueError:
            self.is_complete |= data.startswith(b"[DONE]")
            return None
        if not isinstance(event, dict):
            return None
        kind, index = event.get("type"), event.get("index")
        content = {each: event.get(each) for each in _CONTENT} | delta_of(event)
        content["choices"] = choices = []
        self.meter.read_event(event)
        for choice in items(event, "choices"):
            choices.append({each: field(choice, each) for each in ("index", "delta", "text")})
            for each in items(choice, "delta", "tool_calls"):
                self._read_function((field(choice, "index"), field(each, "index")), each)
        if kind == "content_block_start":
            self._read_block(index, event.get("content_block"))
        elif kind == "content_block_delta" and index in self._calls:
            self._extend(index, field(event, "delta", "partial_json"))
        elif kind == "response.output_item.done":
            self._read_block(event.get("output_index"), item := event.get("item"))
            content["item"] = _sign_of(item)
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
            self._extend(key, field(call, "function", "arguments"))

    def _extend(self, key: object, piece: object) -> None:
        self.extended.append(arguments := self._calls[key][2])
        arguments.add(piece)

    def _read_block(self, key: object, block: Any) -> None:
        if field(block, "type") in _TOOL_CALLS:
            arguments = field(block, "arguments") or field(block, "input")
            self._add(
                key, field(block, "call_id") or field(block, "id"), field(block, "name"), arguments
            )

    def _add(self, key: object, id: object, name: object, whole: object = None) -> None:
        if isinstance(name, str) and len(self._calls) < TOOL_CALLS_MAX:
            self._calls[key] = id, name, _Arguments(whole)


class ReplyWatch(ModelWatch):
    """A model call as its client sees it."""

    is_poll = False
    """It fetches a response that an earlier call has asked for."""
    shape: Shape | None = None
    """Set while the events are deltas of one part, which need no parsing."""
    _part = Part((), ())
    _parsed = 0
    """How many deltas of that part in a row had to be parsed."""

    def __init__(self, place: Place, model: object, prompt: object) -> None:
        super().__init__(place, model, prompt)
        self.is_outermost = self.owns_call
        self.call.is_by_hand |= self.owns_call
        self.reply = Reply(is_known=model is not None)

    def read_event(self, data: bytes) -> None:
        if self.shape and self.read_alike(b"data:%s\n\n" % data, 0):
            return
        self.shape = None
        content = self.reply.read_event(data)
        self.call.is_between_parts = self.reply.is_between_parts
        self.heard(content)
        self._learn_shape(data)

    def read_alike(self, chunk: bytes, at: int) -> int:
        """Takes the events from `at` on that have the last one's shape, as one delta.

        It does all that `read_event` would for them, and returns where they end.
        """
        texts, end = self.shape.all_alike(chunk, at) if self.shape else ([], at)
        if texts:
            self.read_texts(decoded(texts))
        return end

    def read_texts(self, pieces: list[str], is_news: bool = True) -> None:
        """Of events that have the shape. Unless it `is_news`, their progress has been counted."""
        call, size, text = self.call, total_length(pieces), "".join(pieces)
        for arguments in self.reply.extended:
            arguments.add(text)
        self.said += size
        self._parsed = 0
        is_new = self.output.is_new(self._part, text, call)
        if is_news:
            call.heard(size if is_new else 0)

    def _learn_shape(self, data: bytes) -> None:
        if len(self.output.latest) != 1 or len(self.reply.extended) > 1:
            return
        ((part, text),) = self.output.latest
        if text.isspace():
            return
        self._part, self._parsed = part, self._parsed + 1 if part == self._part else 1
        # At powers of two, since a shape takes time to compile and may never fit again.
        if self._parsed >= _PARSED_BEFORE_SHAPE and self._parsed.bit_count() == 1:
            self.shape = shape_of(data, part.path[-1], text)

    def read_whole(self, reply: object) -> None:
        self.said = characters(self.reply.read_whole(reply))

    def read_json(self, content: bytes | bytearray) -> None:
        with suppress(ValueError):
            self.read_whole(json.loads(content))

    def settle(self, error: BaseException | None) -> None:
        remember_calls(self.call.run, self.reply.tool_calls, self.call.is_by_hand)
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


def _sign_of(item: Any) -> object:
    """Hidden reasoning, and a tool that the provider runs, have no deltas. A call may have none."""
    if field(item, "type") == "message":
        return None
    arguments = field(item, "arguments") or field(item, "input")
    return arguments if isinstance(arguments, str) and arguments.strip() else "."
