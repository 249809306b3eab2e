"""The `openai` client."""

from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk.integrations._calls.answers import Answers
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.output import Output
from agents_sdk.integrations._calls.watches import AfterWatch, ToolWatch, Watch
from agents_sdk.integrations._calls.wrappers import watched
from agents_sdk.integrations._clients.replies import Reply
from agents_sdk.integrations._clients.requests import client_hooks

_NAME = "openai"
_RUNNERS = "openai.lib.responses_tool_runner"
_SOCKETS = {
    "openai.resources.realtime.realtime": "RealtimeConnection",
    "openai.resources.responses.responses": "ResponsesConnection",
}

_outputs: WeakKeyDictionary[Any, Output] = WeakKeyDictionary()


def _tool(place: Place, runner: Any, run: Any, call: Any) -> Watch:
    item = {"type": "function_call_output", "call_id": call.call_id}
    answers = Answers(lambda text: item | {"output": text})
    return ToolWatch(place, call.name, call.arguments, itemgetter("output"), answers=answers)


def _message(place: Place, connection: Any) -> Watch:
    """A socket outlives its replies and may rightly be quiet, so it is progress but no step."""

    def hear(data: bytes) -> None:
        reply, run = Reply(is_known=True), place.scope.run
        output = _outputs.get(connection) or _outputs.setdefault(connection, Output())
        _, new = output.hear(reply.read_event(data), run.root)
        if reply.is_complete:
            _outputs.pop(connection, None)
        if new:
            run.session.touch()

    return AfterWatch(place, hear)


_HOOKS = {
    "openai": client_hooks(_NAME),
    _RUNNERS: [
        Hook(
            f"{_RUNNERS}:{kind}ResponsesToolRunner._execute_function",
            watched(_NAME, _tool),
            "tools",
            since="3.31.0",
        )
        for kind in ("", "Async")
    ],
    **{
        module: [
            Hook(f"{module}:{kind}{name}.recv_bytes", watched(_NAME, _message), "WebSocket events")
            for kind in ("", "Async")
        ]
        for module, name in _SOCKETS.items()
    },
}
OPENAI = Integration(_NAME, [Library("openai", "2.54.0", _HOOKS, later_majors=1)])
