"""Gives the aborted tool calls in a Pydantic AI run's messages their results.

That list is what `capture_run_messages` and a run's `all_messages` give the program to store.
"""

import sys
from typing import Any

from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.histories import UNKNOWN_OUTCOME, HistoryWatch, Steps


class ToolsRun(HistoryWatch):
    def __init__(self, place: Place, node: Any, ctx: Any, /, *_: Any, **__: Any) -> None:
        super().__init__(place)
        self._state = ctx.state

    def mend(self) -> Steps:
        messages, history = sys.modules["pydantic_ai.messages"], self._state.message_history
        at = max(n for n, each in enumerate(history) if isinstance(each, messages.ModelResponse))
        parts = [part for request in history[at + 1 :] for part in request.parts]
        answered = {getattr(each, "tool_call_id", None) for each in parts}
        # Older versions have no such outcome.
        outcome = (
            "interrupted" if hasattr(messages, "INTERRUPTED_TOOL_RETURN_CONTENT") else "failed"
        )
        results = [
            messages.ToolReturnPart(
                call.tool_name, UNKNOWN_OUTCOME, tool_call_id=call.tool_call_id, outcome=outcome
            )
            for call in history[at].tool_calls
            if call.tool_call_id not in answered
        ]
        if results and history[at + 1 :]:
            history[-1].parts = [*history[-1].parts, *results]
        elif results:
            history.append(messages.ModelRequest(results, state="interrupted"))
        yield from ()
