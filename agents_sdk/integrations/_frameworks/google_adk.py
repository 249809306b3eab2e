"""Google's Agent Development Kit. A plugin would not do: each runner would have to be given it."""

from typing import Any

from agents_sdk.integrations._calls.answers import Answers
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.content import characters, field, items
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import sleep_hook
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._calls.watches import (
    UNRECORDED,
    ModelWatch,
    ToolWatch,
    Watch,
    is_in_tool,
)
from agents_sdk.integrations._calls.wrappers import watched
from agents_sdk.integrations._frameworks import google_adk_history as history

_NAME = "google-adk"


class _Model(ModelWatch):
    """It is a generator even if nothing streams, and the tools run before that ends."""

    def __init__(self, place: Place, llm: Any, /, llm_request: Any, *_: Any, **__: Any) -> None:
        prompt = [llm_request.contents, field(llm_request, "config", "system_instruction")]
        super().__init__(place, llm_request.model or llm.model, prompt)
        self.call.lacks_retries = True

    def saw(self, item: Any) -> None:
        parts = items(item, "content", "parts")
        calls = [each.function_call for each in parts if each.function_call]
        arguments = [
            [each.args, [e.string_value for e in each.partial_args or ()]] for each in calls
        ]
        if told := item.usage_metadata:
            self.usage = Usage.read(
                {
                    "prompt_tokens": told.prompt_token_count,
                    "completion_tokens": told.candidates_token_count,
                    "total_tokens": told.total_token_count,
                    "cached_tokens": told.cached_content_token_count,
                }
            )
        if item.partial:
            self.heard({"parts": parts, "arguments": arguments})
        else:  # It repeats what its partial responses have said.
            self.said = max(self.said, characters([parts, arguments]))
            self.call.progress()
            if item.finish_reason and self.owns_call:
                self.__exit__(None, None, None)


class _Tool(ToolWatch):
    def __init__(self, place: Place, tool: Any, arguments: object, context: Any) -> None:
        # A workflow may run a tool as a node, and then no model waits for its result.
        is_for_model = type(field(context, "node")).__name__ != "_ToolNode"
        answers = Answers(lambda text: {"error": text}, _noted) if is_for_model else Answers(None)
        super().__init__(place, tool.name, arguments, self._unless_handing_over, answers=answers)
        self._context = context

    def _unless_handing_over(self, result: object) -> object:
        return UNRECORDED if self._context.actions.transfer_to_agent else result

    def ended(self, error: BaseException | None) -> None:
        if error is None and self.result is not None:
            history.tool_returned(self.place, self._context.function_call_id, self.result)
        super().ended(error)


def _noted(result: object, note: str) -> object:
    return {**history.as_response(result), "note": note}


def _tool(place: Place, tool: Any, /, *, args: Any, tool_context: Any) -> Watch | None:
    return None if is_in_tool(place, tool.name) else _Tool(place, tool, args, tool_context)


_LLM, _TOOL = "google.adk.models.base_llm", "google.adk.tools.base_tool"
_RUNNERS, _NODES = "google.adk.runners", "google.adk.workflow._node_runner"
_HOOKS = {
    "google.adk": [],
    _LLM: [
        Hook(
            f"{_LLM}:BaseLlm.generate_content_async",
            watched(_NAME, _Model),
            "model calls",
            in_subclasses=True,
        )
    ],
    _TOOL: [
        Hook(f"{_TOOL}:BaseTool.run_async", watched(_NAME, _tool), "tools", in_subclasses=True)
    ],
    _RUNNERS: [
        Hook(f"{_RUNNERS}:Runner.run_async", watched(_NAME, history.AgentRun), "confirmations"),
        Hook(
            f"{_RUNNERS}:build_abort_events", watched(_NAME, history.sealing), "aborted tool calls"
        ),
    ],
    _NODES: [sleep_hook(_NAME, f"{_NODES}:asyncio", "NodeRunner._attempt_retry")],
}
GOOGLE_ADK = Integration(_NAME, [Library("google-adk", "2.17.1", _HOOKS)])
