"""The `anthropic` client."""

import sys
from typing import Any, NoReturn

from agents_sdk.integrations._calls.answers import Answers
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import sleep_hook
from agents_sdk.integrations._calls.watches import ToolWatch, Watch
from agents_sdk.integrations._calls.wrappers import watched
from agents_sdk.integrations._clients.requests import client_hooks

_NAME = "anthropic"
_TOOLS = "anthropic.lib.tools._beta_functions"
_RESUMED = "anthropic.lib.middleware._resumed_turn"


def _tool(place: Place, tool: Any, input: object) -> Watch:
    return ToolWatch(place, tool.name, input, answers=Answers(_fail))


def _fail(text: str) -> NoReturn:
    raise sys.modules[_TOOLS].ToolError(text)


_HOOKS = {
    "anthropic": client_hooks(_NAME),
    _TOOLS: [
        Hook(f"{_TOOLS}:Beta{kind}FunctionTool.call", watched(_NAME, _tool), "tools")
        for kind in ("", "Async")
    ],
    _RESUMED: [
        sleep_hook(_NAME, f"{_RESUMED}:time", "ResumedTurn.send_resume", since="2.25.0"),
        sleep_hook(_NAME, f"{_RESUMED}:anyio", "ResumedTurn.async_send_resume", since="2.25.0"),
    ],
}
ANTHROPIC = Integration(_NAME, [Library("anthropic", "2.0.0", _HOOKS)])
