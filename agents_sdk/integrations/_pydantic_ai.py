"""Pydantic AI. A capability would not do: listening to its events turns streaming on."""

import functools
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from agents_sdk.integrations._blind_spots import Excused
from agents_sdk.integrations._calls import Place, Visit
from agents_sdk.integrations._content import characters, field
from agents_sdk.integrations._hooks import Hook, Integration, Library
from agents_sdk.integrations._usage import Usage
from agents_sdk.integrations._watches import (
    ModelWatch,
    ToolWatch,
    Watch,
    watch_for_human,
)
from agents_sdk.integrations._wrappers import Function, around_async_items, starter, watched

_NAME = "pydantic-ai"


class _Model(ModelWatch):
    def ended(self, error: BaseException | None) -> None:
        if self.result is not None:
            self.usage = Usage.read(self.result.usage)
            self.provider = field(self.result, "provider_url") or field(
                self.result, "provider_name"
            )
            self.said += characters(field(self.result, "parts"))
        super().ended(error)


class _Events(Watch):
    def __init__(self, model: ModelWatch) -> None:
        super().__init__(model.place, model.call)
        self.owns_call = False
        self._model = model

    def saw(self, item: Any) -> None:
        self._model.heard(item)


def _model(place: Place, model: Any, messages: Any, *_: Any, **__: Any) -> Watch | None:
    # One that only passes the request on may first queue it, which is not the model's silence.
    if hasattr(model, "wrapped") or hasattr(model, "models"):
        return None
    return _Model(place, model.model_name, messages)


def _streamed(request_stream: Function) -> Function:
    begin = starter(_NAME, _model)

    @functools.wraps(request_stream)
    @asynccontextmanager
    async def request(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        watch = begin(*args, **kwargs)
        async with AsyncExitStack() as stack:
            if watch is not None:
                stack.enter_context(watch)
            with Visit(watch.call if watch else None):
                response = await stack.enter_async_context(request_stream(*args, **kwargs))
            if isinstance(watch, ModelWatch):
                with Excused(_NAME):
                    _listen(watch, response)
            yield response

    return request


def _listen(watch: ModelWatch, response: Any) -> None:
    watch.result, events = response, _Events(watch)
    response._get_event_iterator = around_async_items(response._get_event_iterator, lambda: events)


def _tool(place: Place, manager: Any, validated: Any, **_: Any) -> Watch:
    errors = sys.modules["pydantic_ai.exceptions"]
    signals = errors.ApprovalRequired, errors.CallDeferred
    return ToolWatch(place, validated.call.tool_name, validated.call.args, signals=signals)


def _deferred(place: Place, requests: Any, *_: Any, **__: Any) -> Watch:
    """These are made for a handler to answer, or as the output of a run that must be resumed."""
    return watch_for_human(place, lambda _: requests.approvals or requests.calls)


_MODEL = "pydantic_ai.models:Model"
_HOOKS = [
    Hook(f"{_MODEL}.request", watched(_NAME, _model), "model calls", in_subclasses=True),
    Hook(f"{_MODEL}.request_stream", _streamed, "model calls", in_subclasses=True),
    Hook("pydantic_ai.tool_manager:ToolManager._raw_execute", watched(_NAME, _tool), "tools"),
    Hook("pydantic_ai:DeferredToolRequests.__init__", watched(_NAME, _deferred), "approvals"),
]
PYDANTIC_AI = Integration(_NAME, [Library("pydantic-ai-slim", 2, {"pydantic_ai": _HOOKS})])
