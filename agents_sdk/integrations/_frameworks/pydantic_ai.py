"""Pydantic AI. A capability would not do: listening to its events turns streaming on."""

import inspect
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from agents_sdk.integrations._calls.answers import Answers, with_text
from agents_sdk.integrations._calls.calls import Place, place_of
from agents_sdk.integrations._calls.content import characters, field
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import pause_hook, tenacity_hook
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._calls.watches import (
    ModelWatch,
    ToolWatch,
    Watch,
    watch_for_human,
)
from agents_sdk.integrations._calls.wrappers import (
    Start,
    around_async_items,
    held_open,
    returned_through,
    starter,
    watched,
)
from agents_sdk.integrations._frameworks.pydantic_ai_history import ToolsRun

_NAME = "pydantic-ai"


class _Model(ModelWatch):
    can_be_made_again = True

    def can_recover(self) -> bool:
        return self.can_be_made_again and super().can_recover()

    def saw(self, item: Any) -> None:
        """A streamed request yields once: the response, whose events are yet to be read."""
        self.result, events = item, _Events(self)
        if inspect.isasyncgenfunction(item._get_event_iterator):
            item._get_event_iterator = around_async_items(item._get_event_iterator, lambda: events)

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
        kind = field(item, "delta", "part_delta_kind") or field(item, "part", "part_kind")
        self._model.heard(item, str(kind).endswith(("tool_call", "tool-call")))


def _model(
    place: Place, model: Any, messages: Any, model_settings: Any = None, *_: Any, **__: Any
) -> Watch | None:
    # One that only passes the request on may first queue it, which is not the model's silence.
    if hasattr(model, "wrapped") or hasattr(model, "models"):
        return None
    watch = _Model(place, model.model_name, messages)
    watch.call.allow(field(model_settings, "timeout") or field(model, "_settings", "timeout"))
    return watch


def _once_only(begin: Start) -> Watch | None:
    if isinstance(watch := begin(), _Model):
        watch.can_be_made_again = False
    return watch


def _streamed(manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Relays the generator inside the context manager, which so keeps its type and its frames."""
    if place_of(_NAME) is None:
        return manager
    begin = partial(starter(_NAME, _model), *args, **kwargs)
    if not inspect.isasyncgen(getattr(manager, "gen", None)):
        manager, begin = asynccontextmanager(held_open)(manager), partial(_once_only, begin)
    # A request that stalls is made again, with a new generator.
    unused, anew = [manager.gen], partial(manager.func, *manager.args, **manager.kwds)
    manager.gen = around_async_items(lambda: unused.pop() if unused else anew(), begin)()
    return manager


def _tool(place: Place, manager: Any, validated: Any, **options: Any) -> Watch:
    errors = sys.modules["pydantic_ai.exceptions"]
    signals = errors.ApprovalRequired, errors.CallDeferred
    call = validated.call

    # Not `ModelRetry`, which would tell the model to try again.
    def fail(text: str) -> NoReturn:
        if not options.get("wrap_validation_errors", True):
            raise errors.ToolFailed(text)
        raise manager._wrap_error_as_failed(call.tool_name, call, errors.ToolFailed(text))

    return ToolWatch(
        place, call.tool_name, call.args, signals=signals, answers=Answers(fail, _noted)
    )


def _noted(result: Any, note: str) -> object:
    if isinstance(result, sys.modules["pydantic_ai.messages"].ToolReturn):
        return replace(result, return_value=_noted(result.return_value, note))
    if isinstance(result, str):
        return with_text(result, note)
    return [*result, note] if isinstance(result, list) else [result, note]


def _deferred(place: Place, requests: Any, *_: Any, **__: Any) -> Watch:
    """These are made for a handler to answer, or as the output of a run that must be resumed."""
    return watch_for_human(place, lambda _: requests.approvals or requests.calls)


_MODEL = "pydantic_ai.models:Model"
_GRAPH, _RETRIES = "pydantic_ai._agent_graph", "pydantic_ai.retries"
_HOOKS = [
    Hook(f"{_MODEL}.request", watched(_NAME, _model), "model calls", in_subclasses=True),
    Hook(
        f"{_MODEL}.request_stream",
        returned_through(_NAME, _streamed),
        "model calls",
        in_subclasses=True,
    ),
    Hook("pydantic_ai.tool_manager:ToolManager._raw_execute", watched(_NAME, _tool), "tools"),
    Hook("pydantic_ai:DeferredToolRequests.__init__", watched(_NAME, _deferred), "approvals"),
    Hook(
        f"{_GRAPH}:CallToolsNode._handle_tool_calls", watched(_NAME, ToolsRun), "aborted tool calls"
    ),
    pause_hook(_NAME, f"{_GRAPH}:_agent_graph_sleep"),
]
_MODULES = {"pydantic_ai": _HOOKS, _RETRIES: [tenacity_hook(_NAME, f"{_RETRIES}:retry")]}
PYDANTIC_AI = Integration(_NAME, [Library("pydantic-ai-slim", "2.32.0", _MODULES)])
