"""Makes some runs in one framework, and says which ended in an answer. It needs the frameworks."""

import asyncio
import json
import os
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

from agents_sdk import SessionAborted, Watchdog

URL, FRAMEWORK, WAY, *RUNS = sys.argv[1:]
LIMIT_SECONDS = 4
AT_ONCE = 20
RETRIES = 2
# So many that the threads which a timeout leaves behind do not starve the runs that follow.
THREADS = 500
OWN_LIMIT = LIMIT_SECONDS if WAY == "timeouts" else None
CLIENT = {"base_url": f"{URL}/v1", "api_key": "none", "timeout": OWN_LIMIT or 600}


def search(query: str) -> str:
    """Searches the web."""
    with urllib.request.urlopen(f"{URL}/{query}") as response:
        return response.read().decode()


def with_langgraph():
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from langgraph.types import RetryPolicy

    model = ChatOpenAI(model="model", **CLIENT).bind_tools([search])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    own = {"timeout": OWN_LIMIT, "retry_policy": RetryPolicy(max_attempts=1 + RETRIES)}
    builder = StateGraph(MessagesState).add_node(think)
    builder.add_node("tools", ToolNode([search]), **(own if OWN_LIMIT else {}))
    builder.add_edge(START, "think").add_edge("tools", "think")
    graph = builder.add_conditional_edges("think", tools_condition).compile()
    return lambda run: graph.ainvoke({"messages": [("user", run)]}, {"recursion_limit": 100})


def with_openai_agents():
    import openai
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool

    # Its timeout is only for async tools.
    @function_tool(name_override="search", timeout=OWN_LIMIT)
    async def in_thread(query: str) -> str:
        return await asyncio.to_thread(search, query)

    model = OpenAIChatCompletionsModel("model", openai.AsyncOpenAI(**CLIENT))
    agent = Agent("researcher", model=model, tools=[in_thread])
    return lambda run: Runner.run(agent, run, max_turns=100)


def with_pydantic_ai():
    import anyio.to_thread
    import openai
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
    provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(**CLIENT))
    model = OpenAIChatModel("model", provider=provider)
    return Agent(model, tools=[search], tool_timeout=OWN_LIMIT, retries=RETRIES).run


async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
    ask, room, finished = globals()[f"with_{FRAMEWORK}"](), asyncio.Semaphore(AT_ONCE), []
    wd = None if OWN_LIMIT else Watchdog(service=FRAMEWORK, lease=60)
    if wd is not None:
        wd.instrument()

    async def one(run):
        recover = RETRIES if WAY == "recover" else 0
        async with room:
            for _ in range(1 + RETRIES * (WAY == "restart")):
                session = wd and wd.session(run, idle=LIMIT_SECONDS, recover=recover)
                with suppress(Exception if OWN_LIMIT else SessionAborted):
                    async with session or nullcontext():
                        await ask(run)
                    finished.append(run)
                    break

    # The first call imports and compiles for seconds.
    await one(RUNS[0])
    await asyncio.gather(*map(one, RUNS[1:]))
    print(json.dumps(finished), flush=True)
    sys.stdin.read()
    os._exit(0)  # A normal exit would wait for the threads that were left behind.


asyncio.run(main())
