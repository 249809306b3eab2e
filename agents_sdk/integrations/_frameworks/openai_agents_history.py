"""Stores the turn that an abort cut short, in an OpenAI Agents session or a hosted conversation.

The library stores a turn only once its tools have returned, so the model would not know that it
had called them. A hosted conversation has the calls, and refuses to go on without their results.
"""

import sys
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import Any

from agents_sdk._model.attempts import stop_of
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.histories import UNKNOWN_OUTCOME, HistoryWatch, Steps
from agents_sdk.integrations._calls.watches import AfterWatch, Watch

_ITEMS_READ_MAX = 1_000
_TOOL_CALLS = (
    "function_call",
    "custom_tool_call",
    "local_shell_call",
    "apply_patch_call",
    "shell_call",
)

_running: ContextVar["AgentRun | None"] = ContextVar("agents_sdk.agent_run", default=None)


def result_of(kind: str, call_id: str, text: str) -> dict[str, object]:
    """The item that answers a call which was cut short."""
    item: dict[str, object] = {"type": f"{kind}_output", "call_id": call_id, "output": text}
    if kind == "shell_call":
        item["output"] = [{"stdout": "", "stderr": text, "outcome": {"type": "timeout"}}]
    return item | {"status": "failed"} if kind == "apply_patch_call" else item


class AgentRun(HistoryWatch):
    def __init__(self, place: Place, /, *_: Any, session: Any = None, **__: Any) -> None:
        super().__init__(place)
        self._session = session
        self.hosted: tuple[Any, str] | None = None
        """The client, and the conversation's id."""
        self.response: Any = None
        """The model's reply whose tools are running."""
        self.context: Any = None
        self.returned: dict[str, tuple[object, object]] = {}
        """The call and its output, for each tool of that reply that has returned."""

    async def __aenter__(self) -> None:
        self._outer = _running.get()
        _running.set(self)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        _running.set(self._outer)
        await super().__aexit__(kind, error, _)

    def is_aborted(self, error: BaseException | None) -> bool:
        # A streamed run keeps its error for whoever reads its events.
        return self.response is not None and stop_of(self.place.scope) is not None

    def mend(self) -> Steps:
        turn = self.response.to_input_items()
        if self.hosted is not None:
            client, id = self.hosted
            if results := self._results(turn, []):
                yield partial(client.conversations.items.create, id, items=results)
        elif self._session is not None:
            stored = yield partial(self._session.get_items, limit=_ITEMS_READ_MAX)
            # Some servers use the same ids in every turn, so only what follows the call counts.
            starts = (n for n, item in enumerate(stored) if _is_among(item, turn))
            start = next(starts, None)
            if results := self._results(turn, [] if start is None else stored[start:]):
                save = sys.modules["agents.run"].save_result_to_session
                # The calls of a turn that had paused for approval are stored already.
                new = [*turn, *results] if start is None else results
                yield partial(save, self._session, new, [], wrapper=self.context)

    def _results(self, turn: list[Any], stored: list[Any]) -> list[dict[str, object]]:
        outputs = (each for each in turn + stored if each.get("type", "").endswith("_output"))
        answered = {each.get("call_id") for each in outputs}
        results = []
        for call in turn:
            kind, id = call.get("type"), call.get("call_id")
            if kind == "computer_call" and id not in answered:
                return []  # Its result can only be a screenshot.
            if kind in _TOOL_CALLS and id not in answered:
                if id in self.returned:
                    make = sys.modules["agents"].ItemHelpers.tool_call_output_item
                    results.append(make(*self.returned[id]))
                else:
                    results.append(result_of(kind, id, UNKNOWN_OUTCOME))
        return results


def _is_among(item: Any, turn: list[Any]) -> bool:
    keys = "type", "call_id", "name", "arguments"
    return "call_id" in item and any(all(item.get(k) == each.get(k) for k in keys) for each in turn)


def model_called(model: Any, conversation_id: str | None) -> None:
    if conversation_id and (run := _running.get()) and hasattr(model, "_client"):
        run.hosted = model._client, conversation_id


def tools_run(
    place: Place, /, *, new_response: Any, context_wrapper: Any, **_: Any
) -> Watch | None:
    if (run := _running.get()) is None:
        return None
    run.response, run.context = new_response, context_wrapper

    def done(_: object) -> None:
        if stop_of(place.scope) is None:
            run.response, run.returned = None, {}

    return AfterWatch(place, done)


def tool_result(place: Place, /, *, function_tool: Any, context: Any, **_: Any) -> Watch | None:
    """A guardrail may yet refuse a result, and then it must not be stored."""
    if (run := _running.get()) is None or function_tool.tool_output_guardrails:
        return None

    def keep(result: Any) -> None:
        # After the abort, it may be the library's own word for a cancelled call.
        if stop_of(place.scope) is None:
            run.returned[context.tool_call_id] = context.tool_call, result.output

    return AfterWatch(place, keep)
