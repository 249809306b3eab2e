"""LangChain's models and tools, and LangGraph's nodes.

Callbacks would not do: a step must enclose its call, so that what runs in the call finds it.
"""

import sys
from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._state import Run
from agents_sdk.integrations._calls import Call, Pause, Place, await_human
from agents_sdk.integrations._content import characters, field, items
from agents_sdk.integrations._hooks import Hook, Integration, Library
from agents_sdk.integrations._usage import Usage
from agents_sdk.integrations._watches import (
    UNRECORDED,
    ModelCall,
    ModelWatch,
    ToolWatch,
    Watch,
    watch_for_human,
)
from agents_sdk.integrations._wrappers import Start, watched

_NAME = "langchain"
_GRAPHS_MAX = 64

_interrupted: WeakKeyDictionary[Run, deque[object]] = WeakKeyDictionary()


def _signals() -> tuple[type[BaseException], ...]:
    """LangGraph raises its interrupts and hand-offs."""
    signal = getattr(sys.modules.get("langgraph.errors"), "GraphBubbleUp", None)
    return (signal,) if signal else ()


class _Model(ModelWatch):
    def __init__(self, place: Place, model: Any, /, *args: Any, **kwargs: Any) -> None:
        names = (vars(model).get(each) for each in ("model_name", "model", "model_id"))
        name = next((each for each in names if isinstance(each, str)), type(model).__name__)
        super().__init__(place, name, args[0] if args else kwargs.get("input"))
        self.provider = type(model).__module__.partition(".")[0].removeprefix("langchain_")

    def saw(self, item: Any) -> None:
        self.heard(field(item, "delta") if isinstance(item, dict) else item)
        self._add(field(item, "usage_metadata") or field(item, "usage"))

    def ended(self, error: BaseException | None) -> None:
        generations = items(self.result, "generations")
        usage = field(generations[0], "message", "usage_metadata") if generations else None
        # That is how an answer from the cache is marked.
        if field(usage, "total_cost") != 0:
            self.said += characters(generations)
            self._add(usage or field(self.result, "llm_output", "token_usage"))
        super().ended(error)

    def _add(self, usage: Any) -> None:
        if usage:
            self.usage = self.usage.plus(Usage.read(usage))


def _token(place: Place, manager: Any, token: Any = None, *_: Any, **details: Any) -> None:
    """A model may stream inside a plain call, and then only its callbacks tell."""
    if isinstance(place.scope, ModelCall):
        place.scope.heard(characters([token, details.get("chunk")]))


def _rate_limit(place: Place, *_: Any, **__: Any) -> Watch:
    return Watch(place, Pause(place, "rate limit"))


def _tool(place: Place, tool: Any, tool_input: Any, *_: Any, **__: Any) -> Watch:
    # What is injected holds the call's id and the graph's growing state.
    arguments = (
        tool._filter_injected_args(tool_input) if isinstance(tool_input, dict) else tool_input
    )
    return ToolWatch(place, tool.name, arguments, _outcome, _signals())


def _outcome(result: Any) -> object:
    if type(result).__name__ == "Command":
        return UNRECORDED if result.goto or result.graph else _without_ids(result.update)
    return _without_ids(result)


def _without_ids(thing: Any) -> object:
    if isinstance(thing, dict):
        # A content block gets a random id.
        made_up = {"id"} if str(thing.get("id")).startswith("lc_") else set()
        left_out = {"tool_call_id", *made_up}
        return {key: _without_ids(each) for key, each in thing.items() if key not in left_out}
    if isinstance(thing, list):
        return [_without_ids(each) for each in thing]
    if type(thing).__module__.startswith("langchain_core.messages"):
        return _without_ids(thing.content), field(thing, "artifact")
    return thing


class _Node(Watch):
    """A stream tells of an interrupt before its graph ends, and its reader may ask right then."""

    def __init__(self, place: Place, task: Any) -> None:
        self._graph_run = task.config["callbacks"].parent_run_id
        super().__init__(place, Call(place, f"node {task.name}"), _signals())

    def ended(self, error: BaseException | None) -> None:
        run = self.place.scope.run
        if isinstance(error, sys.modules["langgraph.errors"].GraphInterrupt):
            _interrupted.setdefault(run, deque(maxlen=_GRAPHS_MAX)).append(self._graph_run)
        # Also a node that ran beside it, whose progress has ended the wait.
        if self._graph_run in list(_interrupted.get(run, ())):
            await_human(self.place)


def _node(place: Place, task: Any, *_: Any, **__: Any) -> Watch | None:
    return None if task.name == "__start__" else _Node(place, task)


def _graph_exit(place: Place, *_: Any, **__: Any) -> Watch:
    """The outermost graph swallows an interrupt, and returns it as its result."""
    return watch_for_human(place, bool)


def _hooks(owner: str, start: Start, sees: str | None, *names: str) -> list[Hook]:
    return [Hook(f"{owner}{name}", watched(_NAME, start), sees) for name in names]


_CHAT = "langchain_core.language_models.chat_models"
_LLMS = "langchain_core.language_models.llms"
_CALLBACKS = "langchain_core.callbacks.manager"
_LIMITERS = "langchain_core.rate_limiters"
_TOOLS = "langchain_core.tools.base"
_CORE = {
    _CHAT: [
        *_hooks(f"{_CHAT}:BaseChatModel.", _Model, "model calls", "stream", "astream"),
        *_hooks(
            f"{_CHAT}:BaseChatModel._",
            _Model,
            "model calls",
            "generate_with_cache",
            "agenerate_with_cache",
        ),
        *_hooks(f"{_CHAT}:BaseChatModel._", _Model, None, "iter_v2_events", "aiter_v2_events"),
    ],
    _LLMS: _hooks(
        f"{_LLMS}:BaseLLM.",
        _Model,
        "model calls",
        "stream",
        "astream",
        "_generate_helper",
        "_agenerate_helper",
    ),
    _CALLBACKS: [
        *_hooks(f"{_CALLBACKS}:CallbackManagerForLLMRun.", _token, "tokens", "on_llm_new_token"),
        *_hooks(
            f"{_CALLBACKS}:AsyncCallbackManagerForLLMRun.", _token, "tokens", "on_llm_new_token"
        ),
    ],
    _LIMITERS: _hooks(
        f"{_LIMITERS}:InMemoryRateLimiter.", _rate_limit, None, "acquire", "aacquire"
    ),
    _TOOLS: _hooks(f"{_TOOLS}:BaseTool.", _tool, "tools", "run", "arun"),
}
_GRAPH = {
    "langgraph.pregel": [
        *_hooks("langgraph.pregel._runner:", _node, "nodes", "run_with_retry", "arun_with_retry"),
        *_hooks(
            "langgraph.pregel._loop:PregelLoop.", _graph_exit, "interrupts", "_suppress_interrupt"
        ),
    ]
}
LANGCHAIN = Integration(
    _NAME, [Library("langchain-core", 1, _CORE), Library("langgraph", 1, _GRAPH)]
)
