"""Follows a run of Google's ADK: its waits for a person, and the calls that an abort leaves open.

ADK hides a call that has no result from the model, which may then simply repeat it.
"""

import importlib
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from agents_sdk._model.run import Run
from agents_sdk.integrations._calls.calls import Place, await_human
from agents_sdk.integrations._calls.histories import UNKNOWN_OUTCOME, HistoryWatch, Steps

_under_way: WeakKeyDictionary[Run, WeakSet["AgentRun"]] = WeakKeyDictionary()


class AgentRun(HistoryWatch):
    def __init__(self, place: Place, runner: Any, /, *, user_id: str, session_id: str, **_: Any):
        super().__init__(place)
        self._service = runner.session_service
        self._key = {"app_name": runner.app_name, "user_id": user_id, "session_id": session_id}
        self._unanswered: dict[str, tuple[Any, str]] = {}
        """The event that asked for it and the tool's name, by the call's id."""
        self._results: dict[str, object] = {}
        """Calls that run side by side are stored only when all have returned."""
        self._awaits_human = False
        _under_way.setdefault(place.scope.run, WeakSet()).add(self)

    def saw(self, item: Any) -> None:
        if item.partial:
            return
        for each in item.get_function_calls():
            if each.id not in (item.long_running_tool_ids or ()):
                self._unanswered[each.id] = item, each.name
        for each in item.get_function_responses():
            self._unanswered.pop(each.id, None)
            self._results.pop(each.id, None)
        # Its reader may ask the person right now, or once the run has ended.
        if item.long_running_tool_ids:
            self._awaits_human = True
            await_human(self.place)

    def is_aborted(self, error: BaseException | None) -> bool:
        if error is None and self._awaits_human:
            await_human(self.place)
        return super().is_aborted(error)

    def mend(self) -> Steps:
        if not self._unanswered:
            return
        types = importlib.import_module("google.genai.types")
        session = yield partial(self._service.get_session, **self._key)
        stored = {each.id for event in session.events for each in event.get_function_responses()}
        for id, (asked, name) in self._unanswered.items():
            if id in stored:
                continue
            result = self._results.get(id, {"error": UNKNOWN_OUTCOME})
            response = result if isinstance(result, dict) else {"result": result}
            answer = types.FunctionResponse(id=id, name=name, response=response)
            event = type(asked)(
                invocation_id=asked.invocation_id,
                author=asked.author,
                branch=asked.branch,
                content=types.Content(role="user", parts=[types.Part(function_response=answer)]),
            )
            yield partial(self._service.append_event, session, event)


def tool_returned(place: Place, id: str, result: object) -> None:
    for each in list(_under_way.get(place.scope.run, ())):
        if id in each._unanswered:
            each._results[id] = result
