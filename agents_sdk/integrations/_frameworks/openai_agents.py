"""OpenAI Agents. Its tracing would not do: that may be off, and it sees no tokens."""

import asyncio
import functools
import sys
from dataclasses import replace
from typing import Any

from agents_sdk._abort.release import add_release
from agents_sdk._model.abort import Release
from agents_sdk.integrations._calls.answers import Answers, with_text
from agents_sdk.integrations._calls.calls import Place, await_human
from agents_sdk.integrations._calls.content import characters, delta_of, field
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import pause_hook, sleep_hook
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._calls.watches import (
    AfterWatch,
    ModelWatch,
    ToolWatch,
    Watch,
    saw_tool,
    watch_for_human,
)
from agents_sdk.integrations._calls.wrappers import watched
from agents_sdk.integrations._clients.replies import TOOL_CALL_DELTAS
from agents_sdk.integrations._frameworks import openai_agents_history as history

_NAME = "openai-agents"
_ACTIONS = {
    "ApplyPatchAction": "apply_patch_tool",
    "ComputerAction": "computer_tool",
    "CustomToolAction": "custom_tool",
    "LocalShellAction": "local_shell_tool",
    "ShellAction": "shell_tool",
}


class _Model(ModelWatch):
    def __init__(self, place: Place, model: Any, /, *args: Any, **kwargs: Any) -> None:
        name = field(model, "model")
        prompt = [*args[:2], kwargs.get("system_instructions"), kwargs.get("input")]
        super().__init__(place, name if isinstance(name, str) else type(model).__name__, prompt)
        history.model_called(model, kwargs.get("conversation_id"))

    def saw(self, item: Any) -> None:
        self.heard(delta_of(vars(item)), vars(item).get("type") in TOOL_CALL_DELTAS)
        self._read_usage(vars(item).get("response"))

    def ended(self, error: BaseException | None) -> None:
        self.said += characters(field(self.result, "output"))
        self._read_usage(self.result)
        super().ended(error)

    def _read_usage(self, response: Any) -> None:
        if usage := field(response, "usage"):
            self.usage = Usage.read(usage)


def _function(place: Place, *, function_tool: Any, arguments: str, **_: Any) -> Watch:
    kind = sys.modules["agents.tool"]._FunctionToolInvocationResult

    def noted(result: Any, note: str) -> object:
        is_text = isinstance(result.output, str) and not field(function_tool, "output_json_schema")
        return replace(result, output=with_text(result.output, note)) if is_text else None

    answers = Answers(functools.partial(kind, is_sdk_generated_error=True), noted)
    return ToolWatch(place, function_tool.name, arguments, lambda e: e.output, answers=answers)


def _action(place: Place, kind: type, **options: Any) -> Watch:
    run = options.get("call") or options["action"]
    arguments = [field(run.tool_call, each) for each in ("action", "actions", "operation", "input")]
    tool = getattr(run, _ACTIONS[kind.__name__])

    def failed(text: str) -> object:
        raw = history.result_of(field(run.tool_call, "type"), field(run.tool_call, "call_id"), text)
        item = sys.modules["agents"].ToolCallOutputItem(options["agent"], raw_item=raw, output=text)
        if commit := options.get("tool_output_committer"):
            commit(item)
        return item

    # A computer's result can only be a screenshot.
    answers = None if kind.__name__ == "ComputerAction" else Answers(failed)
    return ToolWatch(place, tool.name, arguments, lambda e: field(e, "output"), answers=answers)


def _run(place: Place, *_: Any, **__: Any) -> Watch:
    return watch_for_human(place, lambda result: result.interruptions)


def _run_streamed(place: Place, *_: Any, **__: Any) -> Watch:
    return AfterWatch(place, functools.partial(_own, place))


def _own(place: Place, result: Any) -> None:
    """The run goes on in a task of its own, whether or not anyone reads its events."""
    run, task = place.scope.run, result.run_loop_task

    async def cancel(limit: float) -> None:
        result.cancel()
        await asyncio.wait([task], timeout=limit)

    def done(_: object) -> None:
        run.abort.remove_release(release)
        if result.interruptions:
            await_human(place)

    add_release(run, release := Release(cancel, task.get_loop(), task.done), is_work=True)
    task.add_done_callback(done)


_INTERNAL = "agents.run_internal"
_TURNS, _MENDED = f"{_INTERNAL}.turn_resolution", "aborted tool calls"
_HOOKS = [
    Hook("agents:Model.get_response", watched(_NAME, _Model), "model calls", in_subclasses=True),
    Hook("agents:Model.stream_response", watched(_NAME, _Model), "model calls", in_subclasses=True),
    Hook(
        f"{_INTERNAL}.tool_execution:_invoke_function_tool_with_metadata",
        watched(_NAME, _function),
        "tools",
    ),
    *(
        Hook(f"{_INTERNAL}.tool_actions:{each}.execute", watched(_NAME, _action), "tools")
        for each in _ACTIONS
    ),
    Hook("agents.run:AgentRunner.run", watched(_NAME, _run), "interruptions"),
    Hook("agents.run:AgentRunner.run_streamed", watched(_NAME, _run_streamed), "streamed runs"),
    Hook(f"{_TURNS}:execute_handoffs", watched(_NAME, saw_tool), "hand-offs"),
    Hook("agents.run:AgentRunner.run", watched(_NAME, history.AgentRun), _MENDED),
    Hook("agents.run:start_streaming", watched(_NAME, history.AgentRun), _MENDED),
    Hook(f"{_TURNS}:execute_tools_and_side_effects", watched(_NAME, history.tools_run), _MENDED),
    Hook(
        f"{_TURNS}:resolve_interrupted_turn",
        watched(_NAME, history.tools_run),
        _MENDED,
        in_importers=True,
    ),
    Hook(
        f"{_INTERNAL}.tool_execution:_invoke_function_tool_with_metadata",
        watched(_NAME, history.tool_result),
        _MENDED,
    ),
    pause_hook(_NAME, f"{_INTERNAL}.model_retry:_sleep_for_retry"),
]
_MCP, _SANDBOX = "agents.mcp.server", "agents.sandbox.util.retry"
_MCP_RETRIES = "_MCPServerWithClientSession._run_with_retries", "MCPServerStreamableHttp.call_tool"
_MODULES = {
    "agents": _HOOKS,
    _MCP: [sleep_hook(_NAME, f"{_MCP}:asyncio", *_MCP_RETRIES)],
    _SANDBOX: [sleep_hook(_NAME, f"{_SANDBOX}:asyncio", "retry_async")],
}
OPENAI_AGENTS = Integration(_NAME, [Library("openai-agents", "0.21.0", _MODULES)])
