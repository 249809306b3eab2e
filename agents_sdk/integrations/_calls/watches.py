"""One library call as one integration sees it. Where two see the same call, they share its step."""

import copy
import json
import re
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import TracebackType
from typing import Any

from agents_sdk._errors import StepStalled
from agents_sdk._model.budget import Amounts
from agents_sdk._model.owner import open_scope, stoppable_runs
from agents_sdk._model.run import NOWHERE, Run, Scope
from agents_sdk._session.session import session_of
from agents_sdk._session.spending import spend
from agents_sdk._session.steps import lower_shield
from agents_sdk.integrations._calls.answers import (
    STALLED,
    Answers,
    ToolStalled,
    note_repeat,
    turns_of,
    with_nudge,
)
from agents_sdk.integrations._calls.background import Job
from agents_sdk.integrations._calls.blind_spots import Excused, report
from agents_sdk.integrations._calls.calls import Call, HumanWait, Place, Request, Visit, await_human
from agents_sdk.integrations._calls.content import characters
from agents_sdk.integrations._calls.output import Output
from agents_sdk.integrations._calls.prices import cost_of
from agents_sdk.integrations._calls.quick_visits import QuickVisit
from agents_sdk.integrations._calls.usage import Usage

_CHARACTERS_A_TOKEN = 4
UNRECORDED = object()
"""In place of a tool's result, keeps the call from the repetition detector."""
AGAIN = object()
"""In place of a stalled call's result, has it made once more."""

_tools_seen: weakref.WeakKeyDictionary[Run, int] = weakref.WeakKeyDictionary()


class Watch:
    """Its `with` block is the whole call. `signals` are exceptions that are no failure."""

    result: Any = None
    has_stalled = False
    quick: QuickVisit | None = None
    is_item_ready: Callable[[], object] | None = None
    """For a stream that can tell whether its next item would come without a wait."""

    def __init__(
        self, place: Place, call: Call | None, signals: tuple[type[BaseException], ...] = ()
    ) -> None:
        self.place = place
        self.call = call
        self.owns_call = call is not place.scope
        self.signals = signals

    def visit(self) -> Visit:
        """What a stream's reads are made in."""
        return self.quick.claim() if self.quick else Visit(self.call)

    def saw(self, item: Any) -> None:
        """For each item of a stream."""

    def ended(self, error: BaseException | None) -> None:
        """`error` is None if the call returned `result`."""

    def can_recover(self) -> bool:
        """Whether the session could go on, were the call stopped now. The keeper asks too."""
        return False

    def tell_of_stall(self, stalled: StepStalled) -> Any:
        """To the library's own observers. For an async call it may return something to await."""

    def after_stall(self, stalled: StepStalled, is_own: bool) -> Any:
        """The call's result, or `AGAIN`. Unless it `is_own`, a step inside the call has stalled."""
        raise stalled

    def for_caller(self, result: Any) -> Any:
        """Once a plain call has ended well."""
        return result

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            with Excused(self.place.integration):
                self.ended(error)
        finally:
            if self.call and self.owns_call:
                is_fine = error is None or isinstance(error, (GeneratorExit, *self.signals))
                self.call.close(failed=self.has_stalled or not is_fine)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, _)


class AfterWatch(Watch):
    """Opens no step, and passes the result to `then`."""

    def __init__(self, place: Place, then: Callable[[Any], object]) -> None:
        super().__init__(place, None)
        self._then = then

    def ended(self, error: BaseException | None) -> None:
        if error is None:
            self._then(self.result)


def watch_for_human(place: Place, is_needed: Callable[[Any], object]) -> Watch:
    """For a call whose result may say that a person must answer before the work goes on."""
    return AfterWatch(place, lambda result: await_human(place) if is_needed(result) else None)


def asking_human(place: Place, /, *_: Any, **__: Any) -> Watch:
    """For a call that does nothing but wait for a person's answer."""
    return Watch(place, HumanWait(place))


class ToolCall(Call):
    def __init__(self, place: Place, tool: str, seen_by: str) -> None:
        super().__init__(place, f"tool {tool}", place.terms.tool_limit(tool))
        self.tool = tool
        self.seen_by = seen_by

    @property
    def measure(self) -> str:
        return "tool"


class ToolWatch(Watch):
    def __init__(
        self,
        place: Place,
        tool: str,
        arguments: object,
        outcome: Callable[[Any], object] = lambda result: result,
        signals: tuple[type[BaseException], ...] = (),
        seen_by: str = "",
        answers: Answers | None = None,
    ) -> None:
        """`outcome` takes the ids out of a result. Without `answers` it cannot be recovered."""
        outer, seen_by = place.scope, seen_by or place.integration
        # An adapter may put a server's name before the tool's.
        if not (
            isinstance(outer, ToolCall)
            and outer.seen_by != seen_by
            and _letters(outer.tool).endswith(_letters(tool))
        ):
            outer = ToolCall(place, tool, seen_by)
        super().__init__(place, outer, signals)
        saw_tool(place)
        self._tool, self._arguments, self._outcome = tool, arguments, outcome
        self._answers = answers if self.owns_call else None

    def can_recover(self) -> bool:
        return self._answers is not None

    def after_stall(self, stalled: StepStalled, is_own: bool) -> Any:
        self.has_stalled = True
        if self._answers is None or self._answers.failed is None:
            raise stalled
        return self._answers.failed(STALLED)

    def for_caller(self, result: Any) -> Any:
        run = self.place.scope.run
        if self._answers is not None and run.options.recover:
            with Excused(self.place.integration):
                amended = with_nudge(run, self._tool, result, self._answers.noted)
                return result if amended is None else amended
        return result

    def ended(self, error: BaseException | None) -> None:
        if not self.owns_call or self.has_stalled or isinstance(error, self.signals):
            return
        if error is None:
            outcome = self._outcome(self.result)
        else:
            outcome = error if isinstance(error, Exception) else UNRECORDED
        if outcome is not UNRECORDED:
            record(self.place, self._tool, self._arguments, outcome)


class RaisingToolWatch(ToolWatch):
    """For a library that tells the model of any exception, and whose tools programs call too."""

    def after_stall(self, stalled: StepStalled, is_own: bool) -> Any:
        self.has_stalled = True
        raise ToolStalled(*stalled.args) from stalled


def is_in_tool(place: Place, tool: str) -> bool:
    """Whether the integration has seen this call already, in a subclass or a wrapper."""
    outer = place.scope
    return isinstance(outer, ToolCall) and (outer.seen_by, outer.tool) == (place.integration, tool)


def saw_tool(place: Place, /, *_: Any, **__: Any) -> None:
    """A framework runs the tools, and knows best which of their calls to record."""
    run = place.scope.run
    _tools_seen[run] = _tools_seen.get(run, 0) + 1


def tools_heard_of(run: Run) -> int:
    """Grows with each tool that a framework runs, and with each call that anyone records."""
    return _tools_seen.get(run, 0) + (run.limits.repeats.calls if run.limits.repeats else 0)


def record(place: Place, tool: str, arguments: object, outcome: object) -> None:
    if type(arguments) is str:
        with suppress(ValueError, RecursionError):  # So that spacing and order don't matter.
            arguments = json.loads(arguments)
    run = place.scope.run
    before = turns_of(run)
    session_of(run).record(tool, arguments, outcome)
    note_repeat(run, tool, before)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


class ModelCall(Request):
    payers = 0
    """How many watches have taken the paying on. The innermost knows best, and does so first."""
    is_by_hand = False
    """The program called a client, with no framework between them."""
    is_between_parts = False
    """As its client sees it: the model may be thinking, running a tool or writing an argument."""
    is_in_tool_call = False
    """As its framework sees it. A provider may hold an argument back until it is whole."""
    innermost: Callable[[], "ModelWatch | None"] = staticmethod(lambda: None)
    """Of its watches, held weakly."""
    has_known_format = False
    """Its reply's events are OpenAI's or Anthropic's, so it is known which of them are content."""
    has_spoken = False
    may_repeat = True
    """Not if the provider would go on with the first request, as with a background response."""
    lacks_retries = False
    """By default its client would not try again after a timeout."""
    has_fallbacks = False
    """After a timeout, something around its client would turn to another model."""

    @cached_property
    def _called_back(self) -> Output:
        return Output()

    def hear_callback(self, delta: object, is_tool_call: bool) -> None:
        """A model may stream inside a plain call, and then only its framework's callbacks tell."""
        size, new = self._called_back.hear(delta, self)
        if is_tool_call or size:
            self.is_in_tool_call = is_tool_call
        self.heard(new)

    def heard(self, size: int) -> None:
        gap, first = self.terms.token_gap, self.terms.first_token
        may_pause = self.is_between_parts or self.is_in_tool_call
        limit = max(gap, first, key=self.seconds) if may_pause and gap != first else gap
        if size:
            self.has_spoken = True
            if limit != self._limit:
                self.set_limit(limit)
            self.progress()
        elif may_pause:
            self.change_limit(limit)

    @property
    def measure(self) -> str:
        may_pause = self.is_between_parts or self.is_in_tool_call
        return "tokenGap" if self.has_spoken and not may_pause else "firstToken"

    @property
    def provider(self) -> str | None:
        watch = self.innermost()
        return watch.provider if watch else None


class ModelWatch(Watch):
    call: ModelCall
    provider: str | None = None
    """Its URL or its name, for the price."""
    job: Job | None = None

    def __init__(self, place: Place, model: object, prompt: object) -> None:
        self.model = model if isinstance(model, str) else "unknown"
        call = place.scope
        if isinstance(call, ModelCall) and call.is_entered:
            call.set_limit(place.terms.first_token)
        else:
            call = ModelCall(place, "model", place.terms.first_token)
        if isinstance(model, str):
            call.name, call.model = f"model {model}", model
        super().__init__(place, call)
        self.usage = Usage()
        self.output = Output()
        self.said = 0
        """The size of the reply so far."""
        self.has_begun = False
        """The model has taken the prompt, even if it has said nothing."""
        self._prompt = prompt
        self._payers_before = call.payers
        call.innermost = weakref.ref(self)

    def heard(self, delta: object, is_tool_call: bool | None = None) -> None:
        """`is_tool_call` is None if it does not say."""
        size, new = self.output.hear(delta, self.call)
        if is_tool_call is not None and (size or is_tool_call):
            self.call.is_in_tool_call = is_tool_call
        self.said += size
        self.call.heard(new)

    def can_recover(self) -> bool:
        return self.owns_call and self.call.may_repeat and not self.call.has_spoken

    def after_stall(self, stalled: StepStalled, is_own: bool) -> Any:
        if not is_own:
            raise stalled
        return AGAIN

    def ended(self, error: BaseException | None) -> None:
        if self.call.payers == self._payers_before:
            self.call.payers += 1
            self.pay(error)

    def pay_for_lost_try(self, usage: Usage, error: BaseException) -> None:
        """The model took the prompt, in a request whose reply this watch will never see."""
        lost = copy.copy(self)
        lost.usage, lost.said, lost.has_begun = usage, 0, True
        lost.pay(error)

    def pay(self, error: BaseException | None) -> None:
        terms, prompt, completion = self.place.terms, self.usage.prompt, self.usage.completion
        has_begun = self.has_begun or self.said
        # A call that read a stream may have moved to another session.
        scope = open_scope(self.call)
        if not terms.spend or scope is NOWHERE or not (has_begun or prompt or completion):
            return
        budgets = [run.options.budget for run in scope.run.lineage() if run.options.budget]
        if error is None and prompt is None and completion is None:
            report(
                ("usage", self.model),
                f"A call to model {self.model!r} reported no usage, so its tokens were estimated"
                " from its text. For a Chat Completions stream, pass"
                " stream_options={'include_usage': True}.",
                log=bool(budgets),
            )
        if has_begun:
            prompt = prompt or _tokens(characters(self._prompt))
            completion = completion or _tokens(self.said)
        usage = replace(self.usage, prompt=prompt, completion=completion)
        # An abort that landed in the price list's code would lose the charge.
        with _Shielded(scope):
            cost = cost_of(usage, self.model, self.provider, terms)
        if cost is None and any(each.usd is not None for each in budgets):
            report(
                ("price", self.model),
                f"Model {self.model!r} has no price, so its calls do not count against a budget in"
                f" dollars. Pass prices={{{self.model!r}: Price(...)}} to instrument().",
            )
        amounts = Amounts.checked(None, prompt, completion, cost)
        if self.job is not None:
            amounts = self.job.still_due(amounts)
        if error is None:
            spend(scope, amounts)
        else:
            # In clean-up or a finaliser an abort would be lost.
            with _Shielded(scope):
                spend(scope, amounts)


class _Shielded:
    """Holds an abort back, and leaves it to the keeper to deliver."""

    def __init__(self, scope: Scope) -> None:
        self._runs = stoppable_runs(scope)

    def __enter__(self) -> None:
        for run in self._runs:
            run.abort.raise_shield(self)

    def __exit__(self, *_: object) -> None:
        lower_shield(self, self._runs)


def _tokens(size: int) -> int:
    return -(-size // _CHARACTERS_A_TOKEN)
