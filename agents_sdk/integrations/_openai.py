"""The `openai` client."""

from typing import Any

from agents_sdk.integrations._calls import Place
from agents_sdk.integrations._clients import client_hooks
from agents_sdk.integrations._hooks import Hook, Integration, Library
from agents_sdk.integrations._watches import ToolWatch, Watch
from agents_sdk.integrations._wrappers import watched

_NAME = "openai"
_RUNNERS = "openai.lib.responses_tool_runner"


def _tool(place: Place, runner: Any, run: Any, call: Any) -> Watch:
    return ToolWatch(place, call.name, call.arguments, lambda result: result["output"])


_HOOKS = {
    "openai": client_hooks(_NAME),
    _RUNNERS: [
        Hook(
            f"{_RUNNERS}:{kind}ResponsesToolRunner._execute_function",
            watched(_NAME, _tool),
            "tools",
        )
        for kind in ("", "Async")
    ],
}
OPENAI = Integration(_NAME, [Library("openai", 3, _HOOKS)])
