"""The MCP client. A cancelled request tells its server by itself.

What a server sends back runs in the context of whoever opened the connection, so it is tied to the
calls under way by other means.
"""

import functools
import inspect
from contextlib import ExitStack, suppress
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._errors import Abort
from agents_sdk._state import current
from agents_sdk.integrations._blind_spots import Excused
from agents_sdk.integrations._calls import Call, HumanWait, Place, Visit, place_of
from agents_sdk.integrations._content import field
from agents_sdk.integrations._hooks import Hook, Integration, Library
from agents_sdk.integrations._watches import UNRECORDED, ToolCall, ToolWatch, Watch
from agents_sdk.integrations._wrappers import Function, watched

_NAME = "mcp"
# Not pings, which are no progress, nor subscriptions, which never end.
_REQUESTS = {
    "completion/complete", "initialize", "prompts/get", "prompts/list", "resources/list",
    "resources/read", "resources/templates/list", "tools/list",
}  # fmt: skip

_under_way: WeakKeyDictionary[Any, list[Call]] = WeakKeyDictionary()


def _outcome(result: Any) -> object:
    if field(result, "content") is None:  # It asks for input, and the call will be made again.
        return UNRECORDED
    return result.content, field(result, "structured_content") or field(result, "structuredContent")


def _tool(place: Place, client: Any, name: str, arguments: Any = None, *_: Any, **__: Any) -> Watch:
    return ToolWatch(place, name, arguments, _outcome, seen_by=type(client).__name__)


def _request(place: Place, session: Any, request: Any, *_: Any, **__: Any) -> Watch | None:
    method = field(request, "method") or field(request, "root", "method")
    if method not in _REQUESTS or isinstance(place.scope, ToolCall):
        return None
    return Watch(place, Call(place, f"mcp {method}"))


def _with_progress(call_tool: Function) -> Function:
    """A server reports progress only if it is asked to."""
    signature = inspect.signature(call_tool)
    if "progress_callback" not in signature.parameters:
        raise TypeError("call_tool takes no progress_callback.")

    @functools.wraps(call_tool)
    async def call(session: Any, /, *args: Any, **kwargs: Any) -> Any:
        tool = current.get()
        if not isinstance(tool, ToolCall) or tool.closed:
            return await call_tool(session, *args, **kwargs)
        bound = signature.bind(session, *args, **kwargs)
        bound.arguments["progress_callback"] = _Progress(
            tool, bound.arguments.get("progress_callback")
        )
        calls = _under_way.setdefault(session, [])
        calls.append(tool)
        try:
            return await call_tool(*bound.args, **bound.kwargs)
        finally:
            calls.remove(tool)

    return watched(_NAME, _tool)(call)


class _Progress:
    def __init__(self, tool: Call, then: Function | None) -> None:
        self._tool = tool
        self._then = then
        self._latest: object = None

    async def __call__(self, progress: float, total: float | None, message: str | None) -> None:
        # The same report again is only a ping. And an abort must not land in the connection's task.
        if (progress, message) != self._latest and self._tool.run.stop is None:
            self._latest = progress, message
            with suppress(Abort):
                self._tool.progress()
        if self._then is not None:
            await self._then(progress, total, message)


def _answering(dispatch: Function) -> Function:
    """A server may ask for a person's answer, or a model's, in the middle of a call."""

    @functools.wraps(dispatch)
    async def answer(session: Any, context: Any, request: Any) -> Any:
        with ExitStack() as stack:
            with Excused(_NAME), suppress(Abort):
                places = _asking(session)
                if request.method == "elicitation/create":
                    for place in places:
                        stack.callback(HumanWait(place).close)
                elif len(places) == 1 and isinstance(places[0].scope, Call):
                    stack.enter_context(Visit(places[0].scope))
            return await dispatch(session, context, request)

    return answer


def _asking(session: Any) -> list[Place]:
    """Older protocols don't say which call asks, so it may be any that is under way."""
    here = place_of(_NAME)
    calls = _under_way.get(session)
    if here and (isinstance(here.scope, ToolCall) or not calls):
        return [here]
    return [Place(each, _NAME, each.terms) for each in calls or ()]


_SESSION = "mcp.client.session:ClientSession"
_HOOKS = {
    "mcp.client.session": [
        Hook(f"{_SESSION}.call_tool", _with_progress, "tools"),
        Hook(f"{_SESSION}.send_request", watched(_NAME, _request), "requests"),
        Hook(f"{_SESSION}.dispatch_input_request", _answering, "elicitations"),
    ],
    "mcp.client.client": [Hook("mcp.client.client:Client.call_tool", watched(_NAME, _tool))],
}
MCP = Integration(_NAME, [Library("mcp", 2, _HOOKS)])
