"""A stored conversation is aborted in a tool, and goes on. A case also counts the tool's runs."""

import asyncio
import threading
from contextlib import suppress
from contextvars import copy_context
from functools import partial

import agents
import harness
import openai
import pydantic_ai
from harness import add, limited
from langchain.agents import create_agent
from langchain.agents.middleware import after_model
from langchain_core.tools import StructuredTool, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic_ai.models.openai import OpenAIChatModel

from agents_sdk import SessionAborted, current_session

brisk = limited(tools={"charge": 1, "delegate": 60})
chat = ChatOpenAI(model="test-model", stream_usage=True)
client = openai.AsyncOpenAI()


class Shop:
    """Its `charge` hangs the first time. The model calls it beside `lookup`."""

    def __init__(self):
        self.charges = 0

    def charge(self, query: str) -> str:
        """Charges a card."""
        self.charges += 1
        return harness.hang_sync(query) if self.charges == 1 else "charged again"

    async def acharge(self, query: str) -> str:
        """Charges a card."""
        self.charges += 1
        return await harness.hang_async(query) if self.charges == 1 else "charged again"

    def tools(self):
        return [tool(harness.lookup), StructuredTool.from_function(self.charge, self.acharge)]


def aborted(**limits):
    return _Aborted(brisk.session(**{"idle": 60, **limits}))


class _Aborted:
    def __init__(self, session):
        self._session = session

    def __enter__(self):
        self._session.__enter__()

    def __exit__(self, *error):
        with suppress(SessionAborted):
            self._session.__exit__(*error)
            raise AssertionError("It was not aborted.")
        return True

    async def __aenter__(self):
        await self._session.__aenter__()

    async def __aexit__(self, *error):
        with suppress(SessionAborted):
            await self._session.__aexit__(*error)
            raise AssertionError("It was not aborted.")
        return True


def prebuilt(tools):
    return create_agent(chat, tools, checkpointer=InMemorySaver())


def built(node):
    graph = StateGraph(MessagesState).add_node("tools", node)
    graph.add_node("model", lambda state: {"messages": [chat.invoke(state["messages"])]})
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    return graph.add_edge("tools", "model").compile(checkpointer=InMemorySaver())


def tool_node(tools):
    return built(ToolNode(tools))


def own_node(tools):
    by_name = {each.name: each for each in tools}
    return built(
        lambda state: {
            "messages": [by_name[c["name"]].invoke(c) for c in state["messages"][-1].tool_calls]
        }
    )


def subgraph(tools, checkpointer=True):
    graph = StateGraph(MessagesState).add_node(
        "agent", create_agent(chat, tools, checkpointer=checkpointer)
    )
    return graph.add_edge(START, "agent").compile(checkpointer=InMemorySaver())


CONFIG = {"configurable": {"thread_id": "1"}}
WAYS_ON = {"message": {"messages": ["And now?"]}, "resume": None}


def run(make, given, prompt, **options):
    graph = make((shop := Shop()).tools())
    with aborted():
        graph.invoke({"messages": [prompt]}, CONFIG, **options)
    return [graph.invoke(given, CONFIG)["messages"][-1].text, shop.charges]


async def arun(make, given, prompt):
    graph = make((shop := Shop()).tools())
    async with aborted():
        await graph.ainvoke({"messages": [prompt]}, CONFIG)
    return [(await graph.ainvoke(given, CONFIG))["messages"][-1].text, shop.charges]


async def hung_reader(given, prompt):
    """The abort lands in the reader, and the graph is not unwound."""
    graph = prebuilt((shop := Shop()).tools())
    async with aborted(timeout=4):
        async for _ in (stream := graph.astream({"messages": [prompt]}, CONFIG)):
            await anext(stream)
            await harness.hang_async("")
    return [(await graph.ainvoke(given, CONFIG))["messages"][-1].text, shop.charges]


def stuck_thread(given, prompt):
    """Nothing can free the tool, so the first run has not ended when the second begins."""
    gate, shop = threading.Event(), Shop()
    (lock := threading.Lock()).acquire()

    @tool
    def charge(query: str):
        """Charges a card."""
        shop.charges += 1
        current_session().on_abort(gate.set)
        with lock:
            return "too late"

    def first():
        with aborted(parent=False):
            graph.invoke({"messages": [prompt]}, CONFIG)

    graph = tool_node([tool(harness.lookup), charge])
    (thread := threading.Thread(target=copy_context().run, args=[first])).start()
    gate.wait()
    while graph.get_state(CONFIG).next != ("model",):
        thread.join(0.1)
    graph.invoke(given, CONFIG)
    lock.release()
    thread.join()
    return [graph.get_state(CONFIG).values["messages"][-1].text, shop.charges]


def converse(name, function, play="lookup_and_charge"):
    add(f"history.{name}", function, play, idle=600)


for way, given in WAYS_ON.items():
    for make in (prebuilt, tool_node, own_node, subgraph):
        converse(f"{make.__name__}.{way}", partial(run, make, given))
        converse(f"async_{make.__name__}.{way}", partial(arun, make, given))
    converse(f"saved_on_exit.{way}", partial(run, prebuilt, given, durability="exit"))
    converse(f"hung_reader.{way}", partial(hung_reader, given))
    converse(f"stuck_thread.{way}", partial(stuck_thread, given))


def beside_another_branch(prompt):
    def audit(_):
        audits.append(None)
        return harness.hang_sync("") if len(audits) == 1 else None

    audits, graph = [], tool_node(Shop().tools()).builder
    graph.compiled = False
    graph.add_node("audit", audit)
    graph.add_conditional_edges("model", lambda s: ["audit"] * bool(s["messages"][-1].tool_calls))
    graph = graph.compile(checkpointer=InMemorySaver())
    with aborted():
        graph.invoke({"messages": [prompt]}, CONFIG)
    return [graph.invoke(None, CONFIG)["messages"][-1].text, len(audits)]


def before_the_tools(prompt):
    @after_model
    def review(state, runtime):
        reviews.append(None)
        return harness.hang_sync("") if len(reviews) == 1 else None

    reviews, tools = [], Shop().tools()
    graph = create_agent(chat, tools, middleware=[review], checkpointer=InMemorySaver())
    with aborted(idle=3):
        graph.invoke({"messages": [prompt]}, CONFIG)
    return [graph.invoke(None, CONFIG)["messages"][-1].text, len(reviews)]


async def unanswered_question(prompt):
    graph = prebuilt([tool("approve", description="Asks.")(lambda query: interrupt("May I?"))])
    async with aborted(timeout=4):
        async for update in graph.astream({"messages": [prompt]}, CONFIG):
            if "__interrupt__" in update:
                await harness.hang_async("")
    return (await graph.ainvoke(Command(resume="yes"), CONFIG))["messages"][-2].text


converse("forgetful_subgraph", partial(arun, partial(subgraph, checkpointer=None), None))
converse("another_branch", beside_another_branch)
converse("before_the_tools", before_the_tools)
converse("question", unanswered_question, "human")


class SlowSession(agents.SQLiteSession):
    """So slow that a streamed run is cancelled again while its history is being mended."""

    async def get_items(self, limit=None):
        await asyncio.sleep(0.3)
        return await super().get_items(limit)


async def with_agents(way, prompt):
    shop = Shop()
    charge = agents.function_tool(
        shop.acharge, name_override="charge", needs_approval=way == "approved"
    )
    model = agents.OpenAIResponsesModel("test-model", client)
    agent = agents.Agent("a", model=model, tools=[agents.function_tool(harness.lookup), charge])
    store = {"conversation_id": prompt.rpartition(":")[2]}
    store = store if way == "hosted" else {"session": SlowSession("1")}
    given = prompt
    if way == "approved":
        given = (paused := await agents.Runner.run(agent, prompt, **store)).to_state()
        given.approve(paused.interruptions[0])
    async with aborted():
        if way == "streamed":
            async for _ in agents.Runner.run_streamed(agent, given, **store).stream_events():
                pass
        else:
            await agents.Runner.run(agent, given, **store)
    return [(await agents.Runner.run(agent, prompt, **store)).final_output, shop.charges]


for way in ("plain", "streamed", "approved", "hosted"):
    converse(f"agents.{way}", partial(with_agents, way))


async def with_pydantic_ai(given, prompt):
    tools = [harness.lookup, pydantic_ai.Tool((shop := Shop()).acharge, name="charge")]
    agent = pydantic_ai.Agent(OpenAIChatModel("test-model"), tools=tools)
    with pydantic_ai.capture_run_messages() as messages:
        async with aborted():
            await agent.run(prompt)
    stored = pydantic_ai.ModelMessagesTypeAdapter
    history = stored.validate_json(stored.dump_json(messages))
    return [(await agent.run(given, message_history=history)).output, shop.charges]


converse("pydantic_ai.message", partial(with_pydantic_ai, "And now?"))
converse("pydantic_ai.resume", partial(with_pydantic_ai, None))
