"""LangChain and LangGraph, which are imported after `instrument()`."""

# ruff: noqa: E402
import asyncio
import itertools
import sys
import threading
import time
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Annotated

import harness
from harness import IDLE, LONG, PRICES, add, case, on_main_thread, run_all, way, wd

from agents_sdk import StepStalled, current_session

wd.instrument("langchain", prices=PRICES)

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, FakeStreamingListLLM
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_core.tools import InjectedToolCallId, StructuredTool, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel import _runner
from langgraph.types import Command, interrupt


def late_exception(future, read=_runner._exception):
    """In two cases, a node's thread is so slow to store its end that the graph has closed."""
    error = read(future)
    is_in_callback = sys._getframe(1).f_code.co_name == "on_done"
    if is_in_callback and getattr(error, "session_id", "") == "langchain.sync-stream.silent":
        time.sleep(0.5)
    if is_in_callback and (graph_is_closing := late_threads.pop(threading.get_ident(), None)):
        graph_is_closing.wait()
        time.sleep(0.5)
    return error


late_threads = {}
_runner._exception = late_exception


@tool
def approve(query: str) -> str:
    """Asks a person."""
    return interrupt("May I?")


@tool
def transfer(query: str) -> Command:
    """Hands off."""
    return Command(goto="specialist", graph=Command.PARENT)


def in_own_loop(query: str) -> str:
    return asyncio.run(harness.hang_async(query))


TOOLS = [
    StructuredTool.from_function(in_own_loop, harness.hang_async, "hang_async", "Never returns."),
    StructuredTool.from_function(harness.block, harness.block_loop, "block_loop", "Blocks."),
    *map(tool, (harness.hang_sync, harness.lookup, harness.work, harness.block)),
    approve,
    transfer,
]
chat = ChatOpenAI(model="test-model", stream_usage=True)
claude = ChatAnthropic(model="test-model", max_tokens=100)
agent, claude_agent = (
    create_agent(each, TOOLS, checkpointer=InMemorySaver()) for each in (chat, claude)
)


def arguments(prompt):
    return {"messages": [("user", prompt)]}, {"configurable": {"thread_id": prompt}}


def run(graph, streams, prompt):
    given, config = arguments(prompt)
    while True:
        if streams:
            list(graph.stream(given, config, stream_mode="messages"))
        else:
            graph.invoke(given, config)
        if not (state := graph.get_state(config)).interrupts:
            return state.values["messages"][-1].text
        time.sleep(LONG)
        given = Command(resume="yes")


async def arun(graph, streams, prompt):
    given, config = arguments(prompt)
    while True:
        if streams:
            async for _ in graph.astream(given, config, stream_mode="messages"):
                pass
        else:
            await graph.ainvoke(given, config)
        if not (state := graph.get_state(config)).interrupts:
            return state.values["messages"][-1].text
        await asyncio.sleep(LONG)
        given = Command(resume="yes")


for streams, function in itertools.product((False, True), (run, arun)):
    name = f"{'async' if function is arun else 'sync'}{'-stream' * streams}"
    way(name, partial(function, agent, streams), streams)
way("claude-async-stream", partial(arun, claude_agent, True), True)
on_main_thread("main-sync", partial(run, agent, False), "langchain")
# A client's connections belong to one loop.
with asyncio.Runner() as runner:
    apart = create_agent(
        ChatOpenAI(model="test-model", timeout=999), TOOLS, checkpointer=InMemorySaver()
    )
    on_main_thread(
        "main-async",
        lambda prompt: runner.run(arun(apart, False, prompt), context=copy_context()),
        "langchain",
    )


class HangsAtFirst(BaseChatModel):
    """Its client is unknown."""

    calls: int = 0
    _llm_type = "local"

    def _generate(self, messages, stop=None, run_manager=None):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None):
        self.calls += 1
        if self.calls == 1:
            harness.hang_sync("")
        yield ChatGenerationChunk(message=AIMessageChunk("done"))


@case("first_opens", recover=1)
def recover_fallback(prompt):
    impatient = ChatOpenAI(model="test-model", max_retries=0)
    return "".join(each.text for each in impatient.with_fallbacks([claude]).stream(prompt))


@case(recover=2)
def recover_other_model(prompt):
    return [HangsAtFirst().invoke(prompt).text, *(e.text for e in HangsAtFirst().stream(prompt))]


@case(recover=1)
def recover_tool_called_by_hand(prompt):
    try:
        tool(harness.hang_sync).invoke({"query": prompt})
    except StepStalled as error:
        return error.step


class ToolEnds(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def on_tool_end(self, output, **_):
        self.heard.append("end")

    def on_tool_error(self, error, **_):
        self.heard.append(type(error).__name__)


@case("hung_sync_tool", recover=1)
def recover_sync_callbacks(prompt):
    given, config = arguments(prompt)
    agent.invoke(given, config | {"callbacks": [ends := ToolEnds()]})
    return ends.heard


@case("hung_async_tool", recover=1)
async def recover_async_callbacks(prompt):
    events = agent.astream_events(*arguments(prompt), version="v2")
    ends = [e async for e in events if e["event"] in ("on_tool_end", "on_tool_error")]
    return [type(each["data"].get("error")).__name__ for each in ends]


@case("hung_async_tool", recover=1)
async def recover_step_around_a_graph(prompt):
    """The node that answers the calls is the program's own, so only the step can be stopped."""
    graph = graph_of(
        model=lambda state: {"messages": [chat.invoke(state["messages"])]},
        act=harness.hang_async,
    )
    graph.add_conditional_edges(
        "model", lambda state: "act" if state["messages"][-1].tool_calls else "__end__"
    )
    graph = graph.compile(checkpointer=InMemorySaver())
    with suppress(StepStalled), current_session().step("turn"):
        await arun(graph, False, prompt)
    return await arun(graph, False, prompt)


def graph_of(**nodes):
    builder = StateGraph(MessagesState)
    for name, node in nodes.items():
        builder.add_node(name, node)
    return builder.add_edge(START, next(iter(nodes)))


team = graph_of(
    triage=create_agent(chat, TOOLS), specialist=lambda _: {"messages": [("ai", "done")]}
).compile(checkpointer=InMemorySaver())
add("hand_off", partial(arun, team, False), "call_transfer")
add("hung_in_subgraph", partial(arun, team, False), "hung_async_tool")
add("slow_in_subgraph", partial(run, team, True), "slow_text")

paused = graph_of(act=lambda _: {"messages": [("ai", "done")]})
paused = paused.compile(checkpointer=InMemorySaver(), interrupt_before=["act"])


@case()
def breakpoint_before(prompt):
    given, config = arguments(prompt)
    paused.invoke(given, config)
    time.sleep(LONG)
    return paused.invoke(None, config)["messages"][-1].text


@case()
def hung_beside_a_late_node(prompt):
    graph_is_closing = threading.Event()

    def late(state):
        time.sleep(0.2)
        late_threads[threading.get_ident()] = graph_is_closing
        return {"messages": []}

    def hung(state):
        try:
            harness.hang_sync("")
        finally:
            graph_is_closing.set()

    graph = StateGraph(MessagesState).add_node(late).add_node(hung)
    graph.add_edge(START, "late").add_edge(START, "hung")
    return run(graph.compile(checkpointer=InMemorySaver()), False, prompt)


@case("human")
def asked_while_streaming(prompt):
    given, config = arguments(prompt)
    for update in agent.stream(given, config):
        if "__interrupt__" in update:
            time.sleep(LONG)
    return agent.invoke(Command(resume="yes"), config)["messages"][-1].text


@case("human")
async def asked_after_a_break(prompt):
    given, config = arguments(prompt)
    with harness.current_session().step("run"):
        async for update in agent.astream(given, config):
            if "__interrupt__" in update:
                break
    await asyncio.sleep(LONG)
    return (await agent.ainvoke(Command(resume="yes"), config))["messages"][-1].text


@case()
def asked_beside_a_busy_node(prompt):
    def busy(state):
        for _ in range(5):
            time.sleep(0.1)
            harness.current_session().touch()

    builder = graph_of(ask=lambda _: interrupt("May I?"), busy=busy).add_edge(START, "busy")
    for update in builder.compile(checkpointer=InMemorySaver()).stream(*arguments(prompt)):
        if "__interrupt__" in update:
            time.sleep(LONG)
    return "done"


@case("human")
async def hung_after_the_answer(prompt):
    given, config = arguments(prompt)
    await agent.ainvoke(given, config)
    await agent.ainvoke(Command(resume="yes"), config)
    await harness.hang_async("")


@case("human")
async def longer_wait_by_hand(prompt):
    await agent.ainvoke(*arguments(prompt))
    with harness.current_session().waiting("approval", timeout=1):
        await harness.hang_async("")


@case()
async def hung_node(prompt):
    async def fetch(state):
        await harness.hang_async("")

    await graph_of(fetch=fetch).compile().ainvoke(arguments(prompt)[0])


@case("slow_text")
async def functional(prompt):
    @task
    async def write():
        return "".join([each.text async for each in chat.astream(prompt)])

    @entrypoint()
    async def flow(_):
        return await write()

    return await flow.ainvoke("")


@case("slow_text")
def functional_sync(prompt):
    @task
    def write():
        return "".join(each.text for each in chat.stream(prompt))

    return entrypoint()(lambda _: write().result()).invoke("")


@case("hung_sync_tool")
def hung_sync_task(prompt):
    fetch = task(harness.hang_sync)
    entrypoint()(lambda _: fetch("").result()).invoke("")


@case("empty")
async def events(prompt):
    async for _ in agent.astream_events(*arguments(prompt)):
        pass


@case("slow_text")
async def session_in_a_generator(prompt):
    async def words():
        async with wd.session("inner", idle=None):
            async for chunk, _ in agent.astream(*arguments(prompt), stream_mode="messages"):
                yield chunk.text

    text = ""
    async for each in words():
        text += each
        await asyncio.sleep(0.1)
    return text


class Local(BaseChatModel):
    """A model that has no client which we know."""

    word: str
    times: int = 25

    @property
    def _llm_type(self):
        return "local"

    def _generate(self, messages, stop=None, run_manager=None, **_):
        raise NotImplementedError

    def _stream(self, messages, stop=None, run_manager=None, **_):
        for _ in range(self.times):
            time.sleep(0.2)
            yield ChatGenerationChunk(message=AIMessageChunk(self.word))
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=usage))


add("other_model.slow_text", lambda prompt: Local(word="word ").invoke(prompt, stream=True).text)
add("other_model.empty", lambda prompt: list(Local(word=" ", times=1000).stream(prompt)))
add("text_model", lambda prompt: "".join(FakeStreamingListLLM(responses=["done"]).stream(prompt)))


@case()
def cached(prompt):
    model = chat.model_copy(update={"cache": InMemoryCache()})
    return [model.invoke(prompt).text for _ in range(3)][-1]


@case()
async def rate_limited(prompt):
    limiter = InMemoryRateLimiter(requests_per_second=1 / LONG)
    return (await chat.model_copy(update={"rate_limiter": limiter}).ainvoke(prompt)).text


@tool("lookup")
def updating(query: str, id: Annotated[str, InjectedToolCallId]) -> Command:
    """Updates the state."""
    return Command(update={"messages": [ToolMessage("same", tool_call_id=id)]})


@tool("lookup")
def failing(query: str) -> str:
    """Fails."""
    raise ValueError("no")


@case("tool_loop", max_repeats=5)
async def loop_of_commands(prompt):
    await create_agent(chat, [updating]).ainvoke(arguments(prompt)[0])


@case(max_repeats=5)
def loop_of_errors(prompt):
    while True:
        try:
            failing.invoke({"query": "x"})
        except ValueError:
            time.sleep(0.1)


@tool
async def slow(query: str) -> str:
    """Takes its time."""
    await asyncio.sleep(LONG)
    return "done"


async def call_slow(prompt):
    return await slow.ainvoke("")


limited = partial(harness.limited, "langchain")
strict = limited(tool=IDLE, human=1)
add("tool_limit", call_slow, watchdog=strict, idle=600)
add("named_tool_limit", call_slow, watchdog=limited(tool=1, tools={"slow": 60}))
thinking = create_agent(claude, checkpointer=InMemorySaver())
thinker = limited(first_token=60, token_gap=2)
add("thinks_again", partial(arun, thinking, True), "thinks_again", thinker)
add("nobody_answers", partial(arun, agent, False), "human", strict)

asyncio.run(run_all())
