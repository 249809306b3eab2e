"""The MCP client. A cancelled request tells its server by itself.

What a server sends back runs in the context of whoever opened the connection, so it is tied to the
calls under way by other means.
"""

import sys
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._errors import Abort
from agents_sdk.integrations._calls.answers import Answers
from agents_sdk.integrations._calls.blind_spots import Excused
from agents_sdk.integrations._calls.calls import Call, HumanWait, Place, Visit, place_of
from agents_sdk.integrations._calls.content import field
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.watches import UNRECORDED, ToolCall, ToolWatch, Watch
from agents_sdk.integrations._calls.wrappers import Function, diverted, watched, watched_anywhere
from agents_sdk.integrations._clients import mcp_progress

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
    return result.content, field(result, "structured_content")


def _text(text: str) -> object:
    return sys.modules["mcp.types"].TextContent(type="text", text=text)


_ANSWERS = Answers(
    lambda text: sys.modules["mcp.types"].CallToolResult(content=[_text(text)], is_error=True),
    lambda result, note: result.model_copy(update={"content": [*result.content, _text(note)]}),
)


def _tool(place: Place, client: Any, name: str, arguments: Any = None, *_: Any, **__: Any) -> Watch:
    return ToolWatch(place, name, arguments, _outcome, (), type(client).__name__, _ANSWERS)


def _request(place: Place, session: Any, request: Any, *_: Any, **__: Any) -> Watch | None:
    method = field(request, "method") or field(request, "root", "method")
    if method not in _REQUESTS or isinstance(place.scope, ToolCall):
        return None
    return Watch(place, Call(place, f"mcp {method}"))


class _SessionTool(ToolWatch):
    """While it lasts, it is known to its connection."""

    call: Call

    def __init__(
        self, place: Place, session: Any, name: str, arguments: Any = None, *_: Any, **__: Any
    ) -> None:
        super().__init__(place, name, arguments, _outcome, (), type(session).__name__, _ANSWERS)
        self._calls = _under_way.setdefault(session, [])
        self._calls.append(self.call)

    def ended(self, error: BaseException | None) -> None:
        self._calls.remove(self.call)
        super().ended(error)


class _Answer(Watch):
    """A server may ask for a person's answer, or a model's, in the middle of a call."""

    def __init__(self, places: list[Place], is_for_person: bool) -> None:
        super().__init__(places[0], None)
        self._places, self._is_for_person = places, is_for_person
        self._stack = ExitStack()

    def __enter__(self) -> None:
        with Excused(_NAME), suppress(Abort):
            if self._is_for_person:
                for place in self._places:
                    self._stack.callback(HumanWait(place).close)
            elif len(self._places) == 1 and isinstance(self.place.scope, Call):
                self._stack.enter_context(Visit(self.place.scope))

    def ended(self, error: BaseException | None) -> None:
        self._stack.close()


def _answer(session: Any, context: Any, request: Any) -> Watch | None:
    places = _asking(session)
    return _Answer(places, request.method == "elicitation/create") if places else None


def _asking(session: Any) -> list[Place]:
    """Older protocols don't say which call asks, so it may be any that is under way."""
    here = place_of(_NAME)
    calls = _under_way.get(session)
    if here and (isinstance(here.scope, ToolCall) or not calls):
        return [here]
    return [Place(each, _NAME, each.terms) for each in calls or ()]


def _progress_hook(target: str, choose: Function) -> Hook:
    return Hook(f"mcp.shared.{target}", diverted(_NAME, choose), "progress reports")


_SESSION = "mcp.client.session:ClientSession"
_WIRE, _DIRECT = "jsonrpc_dispatcher:JSONRPCDispatcher", "direct_dispatcher:DirectDispatcher"
_HOOKS = {
    "mcp": [
        Hook("mcp.client.client:Client.call_tool", watched(_NAME, _tool), "tools"),
        Hook(f"{_SESSION}.call_tool", watched(_NAME, _SessionTool), "tools"),
        Hook(f"{_SESSION}.send_request", watched(_NAME, _request), "requests"),
        Hook(
            f"{_SESSION}.dispatch_input_request", watched_anywhere(_NAME, _answer), "elicitations"
        ),
        _progress_hook(f"{_WIRE}.send_raw_request", partial(mcp_progress.ask, False)),
        _progress_hook(f"{_DIRECT}.send_raw_request", partial(mcp_progress.ask, True)),
        _progress_hook(f"{_WIRE}._dispatch_notification", mcp_progress.hear),
    ],
}
MCP = Integration(_NAME, [Library("mcp", "2.0.0", _HOOKS)])
