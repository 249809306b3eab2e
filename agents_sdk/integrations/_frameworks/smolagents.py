"""smolagents. A `CodeAgent`'s code is one tool, and the tools that it calls are steps inside it."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from agents_sdk.integrations._calls.answers import Answers, text_with_note
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import characters, field
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import rate_limited, sleep_hook
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._calls.watches import (
    UNRECORDED,
    ModelWatch,
    RaisingToolWatch,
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
        self.call.lacks_retries = True

    def saw(self, item: Any) -> None:
        self.heard(item, bool(item.tool_calls))
        self.usage = self.usage.plus(Usage.read(item.token_usage))

    def ended(self, error: BaseException | None) -> None:
        if self.result is not None:
            self.said += characters(self.result)
            self.usage = Usage.read(field(self.result, "token_usage"))
        super().ended(error)


def _tool(place: Place, tool: Any, /, *args: Any, **kwargs: Any) -> Watch | None:
    name, arguments = tool.name, [args, kwargs]
    if is_in_tool(place, name):
        return None
    # Only an agent passes that. To an exception it would add that the model should try again.
    if kwargs.get("sanitize_inputs_outputs") and name != "final_answer":
        return ToolWatch(place, name, arguments, answers=Answers(str, text_with_note))
    if is_in_tool(place, _CODE):  # The model repeats itself only if its whole code does.
        return RaisingToolWatch(place, name, arguments, lambda _: UNRECORDED, answers=Answers(None))
    return RaisingToolWatch(place, name, arguments, answers=Answers(None))


def _code(place: Place, executor: Any, /, code_action: str) -> Watch | None:
    if is_in_tool(place, _CODE):
        return None
    outcome, answers = attrgetter("output", "logs"), Answers(None, _logs_with_note)
    return RaisingToolWatch(place, _CODE, [code_action], outcome, answers=answers)


def _logs_with_note(result: Any, note: str) -> object:
    return replace(result, logs=text_with_note(result.logs, note))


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
