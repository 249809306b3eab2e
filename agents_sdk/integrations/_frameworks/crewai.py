"""CrewAI. Its hooks and events would not do: a step must enclose its call."""

import inspect
from functools import partial
from typing import Any

from agents_sdk.integrations._calls.answers import Answers, text_with_note
from agents_sdk.integrations._calls.calls import Place, place_of
from agents_sdk.integrations._calls.content import characters, field
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import declared_sleep, rate_limited, sleep_hook
from agents_sdk.integrations._calls.watches import (
    ModelCall,
    ModelWatch,
    RaisingToolWatch,
    ToolWatch,
    Watch,
    asking_human,
    is_in_tool,
)
from agents_sdk.integrations._calls.wrappers import Function, diverted, watched

_NAME = "crewai"


class _Model(ModelWatch):
    def __init__(self, place: Place, llm: Any, /, messages: Any, *more: Any, **named: Any) -> None:
        super().__init__(place, llm.model, messages)
        self.call.allow(field(llm, "timeout"))
        self.call.lacks_retries = True
        self.provider = llm.provider
        self._runs_tools = bool(named.get("available_functions") or any(more[2:3]))

    def can_recover(self) -> bool:
        return not self._runs_tools and super().can_recover()

    def ended(self, error: BaseException | None) -> None:
        self.said += characters(self.result)
        super().ended(error)


def _token(place: Place, llm: Any, /, chunk: Any, *_: Any, **details: Any) -> None:
    if isinstance(place.scope, ModelCall):
        place.scope.hear_callback(chunk, bool(details.get("tool_call")))


def _tool(place: Place, tool: Any, /, *args: Any, **kwargs: Any) -> Watch | None:
    if is_in_tool(place, tool.name):
        return None
    return RaisingToolWatch(place, tool.name, [args, kwargs], answers=Answers(None, text_with_note))


def _structured_tool(place: Place, tool: Any, /, input: Any, *_: Any, **__: Any) -> Watch | None:
    """A model asks for these in its text. After an exception, CrewAI would run the tool again."""
    if is_in_tool(place, tool.name):
        return None
    return ToolWatch(place, tool.name, input, answers=Answers(str, text_with_note))


def _rate_limit(place: Place, limiter: Any) -> Watch | None:
    return None if limiter.max_rpm is None else rate_limited(place)


def _retrying(original: Function, /, *args: Any, **kwargs: Any) -> Function | None:
    """Its way to sleep is a default argument."""
    if "sleep" in kwargs or place_of(_NAME) is None:
        return None
    sleep = declared_sleep(_NAME, inspect.iscoroutinefunction(original))
    return partial(original, *args, sleep=sleep, **kwargs)


def _humans(module: str, *methods: str) -> dict[str, list[Hook]]:
    wrap = watched(_NAME, asking_human)
    return {module: [Hook(f"{module}:{each}", wrap, "waits for a person") for each in methods]}


_LLM, _RETRY = "crewai.llms.base_llm", "crewai.llms.retry"
_TOOL, _STRUCTURED = "crewai.tools.base_tool", "crewai.tools.structured_tool"
_RPM = "crewai.utilities.rpm_controller"
_MCP_TOOL = "crewai.tools.mcp_tool_wrapper"
_HOOKS = {
    "crewai": [],
    _LLM: [
        *(
            Hook(
                f"{_LLM}:BaseLLM.{each}", watched(_NAME, _Model), "model calls", in_subclasses=True
            )
            for each in ("call", "acall")
        ),
        Hook(f"{_LLM}:BaseLLM._emit_stream_chunk_event", watched(_NAME, _token), "tokens"),
        *(
            Hook(
                f"{_RETRY}:{kind}run_with_rate_limit_retry",
                diverted(_NAME, _retrying),
                "pauses between retries",
                in_importers=True,
            )
            for kind in ("", "a")
        ),
    ],
    _TOOL: [
        Hook(f"{_TOOL}:BaseTool.{each}", watched(_NAME, _tool), "tools", in_subclasses=is_below)
        for each in ("run", "arun")
        for is_below in (False, True)
    ],
    _STRUCTURED: [
        Hook(f"{_STRUCTURED}:CrewStructuredTool.{each}", watched(_NAME, _structured_tool), "tools")
        for each in ("invoke", "ainvoke")
    ],
    _RPM: [
        Hook(
            f"{_RPM}:RPMController.check_or_wait",
            watched(_NAME, _rate_limit),
            "rate limiters",
        )
    ],
    _MCP_TOOL: [
        sleep_hook(_NAME, f"{_MCP_TOOL}:asyncio", "MCPToolWrapper._retry_operation"),
    ],
    **_humans(
        "crewai.core.providers.human_input",
        "SyncHumanInputProvider._prompt_input",
        "SyncHumanInputProvider._prompt_input_async",
    ),
    **_humans("crewai.flow.runtime", "Flow.ask", "Flow._request_human_feedback"),
    **_humans("crewai.hooks.llm_hooks", "LLMCallHookContext.request_human_input"),
    **_humans("crewai.hooks.tool_hooks", "ToolCallHookContext.request_human_input"),
}
CREWAI = Integration(_NAME, [Library("crewai", "1.15.44", _HOOKS)])
