"""LangChain's models and tools, and LangGraph's nodes.

Callbacks would not do: a step must enclose its call, so that what runs in the call finds it.
"""

import sys
from collections import deque
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._model.owner import calling_owner
from agents_sdk._model.run import Run
from agents_sdk.integrations._calls.answers import Answers, with_text
from agents_sdk.integrations._calls.calls import Call, Place, await_human
from agents_sdk.integrations._calls.content import characters, delta_of, field, held, items
from agents_sdk.integrations._calls.hooks import Hook, Integration, Library
from agents_sdk.integrations._calls.pauses import rate_limited, sleep_hook, tenacity_hook
from agents_sdk.integrations._calls.usage import Usage
from agents_sdk.integrations._calls.watches import (
    UNRECORDED,
    ModelCall,
    ModelWatch,
    Watch,
    watch_for_human,
)
from agents_sdk.integrations._calls.wrappers import Function, Start, diverted, watched
from agents_sdk.integrations._frameworks import langgraph_history as history
from agents_sdk.integrations._frameworks.langchain_callbacks import ReportedTool, tool_hooks

_NAME = "langchain"
_GRAPHS_MAX = 64
_TIMEOUTS = "timeout", "request_timeout", "default_request_timeout"
_ID_VALUES_MAX = 300

_interrupted: WeakKeyDictionary[Run, deque[object]] = WeakKeyDictionary()
_queued_by: WeakKeyDictionary[Any, tuple[Run, ...]] = WeakKeyDictionary()


def _signals() -> tuple[type[BaseException], ...]:
    """LangGraph raises its interrupts and hand-offs."""
    signal = getattr(sys.modules.get("langgraph.errors"), "GraphBubbleUp", None)
    return (signal,) if signal else ()


class _Model(ModelWatch):
    def __init__(self, place: Place, model: Any, /, *args: Any, **kwargs: Any) -> None:
        timeouts = filter(None, (vars(model).get(each) for each in _TIMEOUTS))
        names = (vars(model).get(each) for each in ("model_name", "model", "model_id"))
        name = next((each for each in names if isinstance(each, str)), type(model).__name__)
        super().__init__(place, name, args[0] if args else kwargs.get("input"))
        self.call.allow(next(timeouts, None))
        self.provider = type(model).__module__.partition(".")[0].removeprefix("langchain_")

    def saw(self, item: Any) -> None:
        if isinstance(item, dict):
            is_tool_call = "tool_call" in str(field(item, "delta", "fields", "type"))
            self.heard(delta_of(item), is_tool_call)
        else:
            self.heard(item, bool(field(item, "tool_call_chunks")))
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
    if isinstance(place.scope, ModelCall):
        chunk = details.get("chunk")
        is_tool_call = bool(field(chunk, "message", "tool_call_chunks"))
        place.scope.hear_callback({"token": token, "chunk": chunk}, is_tool_call)


def _tool(place: Place, tool: Any, /, tool_input: Any, *_: Any, **options: Any) -> Watch:
    # What is injected holds the call's id and the graph's growing state.
    arguments = tool._filter_injected_args(tool_input) if type(tool_input) is dict else tool_input
    # A call with no id is the program's own, and no model waits for its result.
    id = options.get("tool_call_id")
    message = partial(_tool_message(), tool_call_id=id, name=tool.name, status="error")
    answers = Answers(None if id is None else message, partial(_noted, id))
    watch = ReportedTool(place, tool.name, arguments, _outcome, _signals(), answers=answers)
    watch.id = id
    return watch


def _tool_message() -> Any:
    return sys.modules["langchain_core.messages.tool"].ToolMessage


def _noted(id: str | None, result: Any, note: str) -> object:
    if isinstance(result, _tool_message()):
        content = with_text(result.content, note) if result.tool_call_id == id else None
        return content and result.model_copy(update={"content": content})
    update = field(result, "update")
    messages = update.get("messages") if is_dataclass(result) and type(update) is dict else None
    if type(messages) is not list or not any(noted := [_noted(id, e, note) for e in messages]):
        return None
    messages = [new or old for new, old in zip(noted, messages, strict=True)]
    return replace(result, update=update | {"messages": messages})


def _outcome(result: Any) -> object:
    if type(result) is getattr(sys.modules.get("langgraph.types"), "Command", None):
        if result.goto or result.graph:
            return UNRECORDED
        result = result.update
    return _without_ids(result, [_ID_VALUES_MAX])


def _without_ids(thing: Any, left: list[int]) -> object:
    """Opens only plain containers, and only while `left` lasts. The digest takes the rest as is."""
    kind = type(thing)
    if issubclass(kind, sys.modules["langchain_core.messages"].BaseMessage):
        return _without_ids(held(thing, "content"), left), held(thing, "artifact")
    if (kind is not dict and kind is not list) or len(thing) > left[0]:
        return thing
    left[0] -= len(thing)
    if kind is list:
        return [_without_ids(each, left) for each in thing]
    if any(type(key) is not str for key in thing):
        return thing
    # A content block gets a random id.
    is_made_up = type(id := thing.get("id")) is str and id.startswith("lc_")
    left_out = "tool_call_id", "id" if is_made_up else None
    return {key: _without_ids(each, left) for key, each in thing.items() if key not in left_out}


class _Node(Watch):
    """A stream tells of an interrupt before its graph ends, and its reader may ask right then."""

    call: Call

    def __init__(self, place: Place, task: Any) -> None:
        self._graph_run = task.config["callbacks"].parent_run_id
        super().__init__(place, Call(place, f"node {task.name}"), _signals())
        history.node_began(self.call)

    def ended(self, error: BaseException | None) -> None:
        history.node_ended(self.call)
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


def _node_queued(place: Place, futures: Any, future: Any, task: Any) -> None:
    _queued_by[future] = calling_owner()[1]


def _node_done(original: Function, futures: Any, task: Any, future: Any) -> Function | None:
    """An aborted graph may close its pool before a node's thread has used it to store its end."""
    runs = _queued_by.pop(future, None)
    if runs is None or future.cancelled():
        return None

    def call() -> None:
        try:
            original(futures, task, future)
        except RuntimeError as error:
            has_abort = isinstance(future.exception(), (Abort, SessionAborted))
            is_aborted = has_abort or any(each.stop for each in runs)
            if not (is_aborted and "after shutdown" in str(error)):
                raise

    return call


def _hooks(owner: str, start: Start, sees: str, *names: str) -> list[Hook]:
    return [Hook(f"{owner}{name}", watched(_NAME, start), sees) for name in names]


_CHAT = "langchain_core.language_models.chat_models"
_LLMS = "langchain_core.language_models.llms"
_CALLBACKS = "langchain_core.callbacks.manager"
_LIMITERS = "langchain_core.rate_limiters"
_TOOLS = "langchain_core.tools.base"
_RETRY = "langchain_core.runnables.retry"
_CORE = {
    "langchain_core": [],
    _CHAT: [
        *_hooks(f"{_CHAT}:BaseChatModel.", _Model, "model calls", "stream", "astream"),
        *_hooks(
            f"{_CHAT}:BaseChatModel._",
            _Model,
            "model calls",
            "generate_with_cache",
            "agenerate_with_cache",
        ),
        *_hooks(
            f"{_CHAT}:BaseChatModel._", _Model, "model calls", "iter_v2_events", "aiter_v2_events"
        ),
    ],
    _LLMS: [
        *_hooks(f"{_LLMS}:BaseLLM.", _Model, "model calls", "stream", "astream"),
        *_hooks(f"{_LLMS}:BaseLLM._", _Model, "model calls", "generate_helper", "agenerate_helper"),
        tenacity_hook(_NAME, f"{_LLMS}:retry"),
    ],
    _RETRY: [
        tenacity_hook(_NAME, f"{_RETRY}:RunnableRetry._{kind}_retrying")
        for kind in ("sync", "async")
    ],
    _CALLBACKS: [
        *tool_hooks(_NAME),
        *_hooks(f"{_CALLBACKS}:CallbackManagerForLLMRun.", _token, "tokens", "on_llm_new_token"),
        *_hooks(
            f"{_CALLBACKS}:AsyncCallbackManagerForLLMRun.", _token, "tokens", "on_llm_new_token"
        ),
    ],
    _LIMITERS: _hooks(
        f"{_LIMITERS}:InMemoryRateLimiter.", rate_limited, "rate limiters", "acquire", "aacquire"
    ),
    _TOOLS: _hooks(f"{_TOOLS}:BaseTool.", _tool, "tools", "run", "arun"),
}
_PREGEL, _MENDED = "langgraph.pregel", "aborted tool calls"
_GRAPH = {
    "langgraph.constants": [],
    _PREGEL: [
        *_hooks(f"{_PREGEL}._runner:", _node, "nodes", "run_with_retry", "arun_with_retry"),
        *_hooks(f"{_PREGEL}._loop:PregelLoop.", _graph_exit, "interrupts", "_suppress_interrupt"),
        *_hooks(f"{_PREGEL}:Pregel.", partial(history.graph_run, False), _MENDED, "stream"),
        *_hooks(f"{_PREGEL}:Pregel.", partial(history.graph_run, True), _MENDED, "astream"),
        *_hooks(f"{_PREGEL}._runner:FuturesDict.", _node_queued, "aborted nodes", "__setitem__"),
        Hook(
            f"{_PREGEL}._runner:FuturesDict.on_done", diverted(_NAME, _node_done), "aborted nodes"
        ),
        sleep_hook(_NAME, f"{_PREGEL}._retry:time", "run_with_retry"),
        sleep_hook(_NAME, f"{_PREGEL}._retry:asyncio", "arun_with_retry"),
    ],
}
_PREBUILT = {
    "langgraph.prebuilt": _hooks(
        "langgraph.prebuilt:ToolNode.", history.tool_result, _MENDED, "_run_one", "_arun_one"
    )
}


def _retry_middleware(kind: str, since: str = "") -> dict[str, list[Hook]]:
    module, owner = f"langchain.agents.middleware.{kind}_retry", f"{kind.title()}RetryMiddleware"
    return {
        module: [
            sleep_hook(_NAME, f"{module}:time", f"{owner}.wrap_{kind}_call", since=since),
            sleep_hook(_NAME, f"{module}:asyncio", f"{owner}.awrap_{kind}_call", since=since),
        ]
    }


_AGENTS = {"langchain": [], **_retry_middleware("tool"), **_retry_middleware("model", "1.1.0")}
LANGCHAIN = Integration(
    _NAME,
    [
        Library("langchain-core", "1.6.10", _CORE),
        Library("langgraph", "1.0.0", _GRAPH),
        Library("langgraph-prebuilt", "1.0.1", _PREBUILT),
        Library("langchain", "1.0.0", _AGENTS),
    ],
)
