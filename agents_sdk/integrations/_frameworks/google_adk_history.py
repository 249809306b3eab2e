"""Follows a run of Google's ADK: its waits for a person, and the calls that an abort leaves open.

ADK answers those calls by itself, but says of each that it was aborted, even if it had returned.
"""

from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._model.attempts import stop_of
from agents_sdk._model.run import Run
from agents_sdk.integrations._calls.calls import Place, await_human
from agents_sdk.integrations._calls.histories import UNKNOWN_OUTCOME
from agents_sdk.integrations._calls.watches import AfterWatch, Watch
from agents_sdk.integrations._clients.tool_loops import TOOL_CALLS_MAX

# By the call's id. Calls that run side by side are stored only when all have returned.
_unstored: WeakKeyDictionary[Run, dict[str, object]] = WeakKeyDictionary()


class AgentRun(Watch):
    def __init__(self, place: Place, /, *_: Any, **__: Any) -> None:
        super().__init__(place, None)
        self._awaits_human = False

    def saw(self, item: Any) -> None:
        for each in item.get_function_responses():
            _unstored.get(self.place.scope.run, {}).pop(each.id, None)
        # Its reader may ask the person right now, or once the run has ended.
        if item.long_running_tool_ids:
            self._awaits_human = True
            await_human(self.place)

    def ended(self, error: BaseException | None) -> None:
        if error is None and self._awaits_human:
            await_human(self.place)


def tool_returned(place: Place, id: str, result: object) -> None:
    results = _unstored.setdefault(place.scope.run, {})
    if len(results) >= TOOL_CALLS_MAX:
        del results[next(iter(results))]
    results[id] = result


def as_response(result: object) -> dict[str, object]:
    return result if isinstance(result, dict) else {"result": result}


def sealing(place: Place, /, *_: Any, **__: Any) -> Watch | None:
    def correct(events: list[Any]) -> None:
        results = _unstored.get(place.scope.run, {})
        for each in (answer for event in events for answer in event.get_function_responses()):
            each.response = as_response(results.pop(each.id, {"error": UNKNOWN_OUTCOME}))

    return AfterWatch(place, correct) if stop_of(place.scope) else None
