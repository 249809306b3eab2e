"""A tool that was stopped ends, for LangChain's callbacks, in one error: `StepStalled`.

By itself LangChain would pass on the cancel or the `Abort`, or in older versions say nothing.
"""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._errors import StepStalled
from agents_sdk._model.owner import calling_scope
from agents_sdk._model.run import Scope
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.hooks import Hook
from agents_sdk.integrations._calls.watches import AfterWatch, ToolCall, ToolWatch, Watch
from agents_sdk.integrations._calls.wrappers import Function, diverted, watched

_CALLBACKS = "langchain_core.callbacks.manager"

_managers: WeakKeyDictionary[Scope, Any] = WeakKeyDictionary()
"""For each call whose callbacks have heard of its start, and of no error."""


class ReportedTool(ToolWatch):
    call: ToolCall
    id: str | None = None

    def tell_of_stall(self, stalled: StepStalled) -> Any:
        manager = _managers.pop(self.call, None)
        has_ended_well = stalled.__cause__ is None
        if manager is None or has_ended_well:
            return None
        return manager.on_tool_error(stalled, tool_call_id=self.id)

    def ended(self, error: BaseException | None) -> None:
        if self.owns_call:
            _managers.pop(self.call, None)
        super().ended(error)


def _start(place: Place, *_: Any, **__: Any) -> Watch | None:
    call = place.scope
    if not isinstance(call, ToolCall) or call.attempt is None:
        return None
    return AfterWatch(place, partial(_managers.setdefault, call))


def _error(original: Function, manager: Any, error: object, *a: Any, **k: Any) -> Function | None:
    call = calling_scope()
    if not isinstance(call, ToolCall) or _managers.get(call) is not manager:
        return None
    del _managers[call]
    if call.attempt is None or call.attempt.stop is None or isinstance(error, Exception):
        return None
    return partial(original, manager, call.attempt.stop.error(call.run.options.id), *a, **k)


def tool_hooks(integration: str) -> list[Hook]:
    wraps = {
        "CallbackManager.on_tool_start": watched(integration, _start),
        "CallbackManagerForToolRun.on_tool_error": diverted(integration, _error),
    }
    return [
        Hook(f"{_CALLBACKS}:{kind}{name}", wrap, "the callbacks of stopped tools")
        for name, wrap in wraps.items()
        for kind in ("", "Async")
    ]
