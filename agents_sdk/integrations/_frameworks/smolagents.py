"""smolagents. A `CodeAgent`'s code is one tool, and the tools that it calls are steps inside it."""

from typing import Any

from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import characters, field
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import rate_limited, sleep_hook
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._calls.watches import (
    ModelWatch,
    ToolWatch,
    Watch,
    asking_human,
    is_in_tool,
)
from agents_sdk.integrations._calls.wrappers import watched

_NAME = "smolagents"
_CODE = "python_interpreter"


class _Model(ModelWatch):
    def __init__(self, place: Place, model: Any, /, messages: Any, *_: Any, **__: Any) -> None:
        super().__init__(place, field(model, "model_id") or type(model).__name__, messages)

    def saw(self, item: Any) -> None:
        self.heard(item, bool(item.tool_calls))
        self.usage = self.usage.plus(Usage.read(item.token_usage))

    def ended(self, error: BaseException | None) -> None:
        if self.result is not None:
            self.said += characters(self.result)
            self.usage = Usage.read(field(self.result, "token_usage"))
        super().ended(error)


def _tool(place: Place, tool: Any, /, *args: Any, **kwargs: Any) -> Watch | None:
    return None if is_in_tool(place, tool.name) else ToolWatch(place, tool.name, [args, kwargs])


def _code(place: Place, executor: Any, /, code_action: str) -> Watch | None:
    if is_in_tool(place, _CODE):
        return None
    return ToolWatch(place, _CODE, [code_action], lambda result: (result.output, result.logs))


def _throttle(place: Place, limiter: Any) -> Watch | None:
    return rate_limited(place) if limiter._enabled else None


_MODEL, _TOOL = "smolagents.models:Model", "smolagents.tools:Tool"
_HOOKS = [
    Hook(f"{_MODEL}.generate", watched(_NAME, _Model), "model calls", in_subclasses=True),
    Hook(
        f"{_MODEL}.generate_stream",
        watched(_NAME, _Model),
        "model calls",
        in_subclasses=True,
        is_optional=True,
    ),
    Hook(f"{_TOOL}.__call__", watched(_NAME, _tool), "tools"),
    Hook(f"{_TOOL}.__call__", watched(_NAME, _tool), "tools", in_subclasses=True),
    Hook(
        "smolagents.local_python_executor:PythonExecutor.__call__",
        watched(_NAME, _code),
        "a code agent's code",
        in_subclasses=True,
    ),
    Hook(
        "smolagents.default_tools:UserInputTool.forward",
        watched(_NAME, asking_human),
        "waits for a person",
    ),
    Hook("smolagents.utils:RateLimiter.throttle", watched(_NAME, _throttle), "rate limiters"),
    sleep_hook(_NAME, "smolagents.utils:time", "Retrying.__call__"),
]
SMOLAGENTS = Integration(_NAME, [Library("smolagents", "1.26.0", {"smolagents": _HOOKS})])
