"""Pydantic AI."""

import asyncio
import os
import time
from functools import partial

import harness
import mcp_server
import openai
from harness import LONG, PRICES, add, case, on_main_thread, run_all, way, wd
from pydantic_ai import Agent, DeferredToolRequests, Tool, UsageLimits
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

wd.instrument("pydantic-ai", prices=PRICES)

from pydantic_ai.models.fallback import FallbackModel  # noqa: E402
from pydantic_ai.models.function import FunctionModel  # noqa: E402


def approve(query: str) -> str:
    return "yes"


TOOLS = [
    harness.hang_async,
    harness.hang_sync,
    harness.lookup,
    harness.work,
    harness.block,
    harness.block_loop,
    Tool(approve, requires_approval=True),
]
agent = Agent(tools=TOOLS, output_type=[str, DeferredToolRequests])
chat, responses = OpenAIChatModel("test-model"), OpenAIResponsesModel("test-model")


def own_model():
    """A client's connections belong to one loop, and each thread has its own."""
    client = openai.AsyncOpenAI(http_client=openai.DefaultAsyncHttpxClient(verify=False))
    return OpenAIChatModel("test-model", provider=OpenAIProvider(openai_client=client))


def resumed(result, output):
    answers = output.build_results(approve_all=True)
    return {"message_history": result.all_messages(), "deferred_tool_results": answers}


async def arun(model, streams, prompt, **options):
    given = {"user_prompt": prompt}
    options |= {"model": model, "usage_limits": UsageLimits(request_limit=None)}
    while True:
        if streams:
            async with agent.run_stream(**given, **options) as result:
                output = await result.get_output()
        else:
            result = await agent.run(**given, **options)
            output = result.output
        if isinstance(output, str):
            return output
        await asyncio.sleep(LONG)
        given = resumed(result, output)


def run(streams, prompt):
    given = {"user_prompt": prompt}
    options = {"model": own_model(), "usage_limits": UsageLimits(request_limit=None)}
    while True:
        if streams:
            with agent.run_stream_sync(**given, **options) as result:
                output = result.get_output()
        else:
            result = agent.run_sync(**given, **options)
            output = result.output
        if isinstance(output, str):
            return output
        time.sleep(LONG)
        given = resumed(result, output)


way("sync", partial(run, False), False)
way("sync-stream", partial(run, True), True)
way("async", partial(arun, responses, False), False)
way("async-stream", partial(arun, chat, True), True)
# The oldest version waits for its tool's thread, whatever happens.
blockers = ["block_loop"] if os.environ.get("OLDEST") else ["block", "block_loop"]
on_main_thread("main-sync", partial(run, False), "pydantic-ai", blockers)


@case("slow_text")
async def agent_in_a_tool(prompt):
    async def delegate(query: str) -> str:
        return await arun(chat, True, prompt)

    return (await Agent(chat, tools=[delegate]).run("play:call_delegate:handing-over")).output


@case("empty")
async def events(prompt):
    async with agent.run_stream_events(prompt, model=responses) as stream:
        async for _ in stream:
            pass


def speaking(word, times):
    async def stream(messages, info):
        for _ in range(times):
            await asyncio.sleep(0.2)
            yield word

    return FunctionModel(stream_function=stream, model_name="local")


add("other_model.slow_text", partial(arun, speaking("word ", 25), True))
add("other_model.empty", partial(arun, speaking(" ", 1000), True))
add("fallback", partial(arun, FallbackModel(chat, responses), False))


async def remote(prompt):
    return await arun(chat, False, prompt, toolsets=[MCPToolset(mcp_server.URL)])


add("mcp_tool", remote, "call_remote_hang")
add("slow_mcp_tool", remote, "call_remote_slow")
add("recover_mcp_tool", remote, "call_remote_hang", recover=1)


def impatient_model():
    client = openai.AsyncOpenAI(max_retries=0)
    return OpenAIChatModel("test-model", provider=OpenAIProvider(openai_client=client))


def hangs_at_first():
    calls = []

    async def stream(messages, info):
        calls.append(None)
        if len(calls) == 1:
            await harness.hang_async("")
        yield "done"

    return FunctionModel(stream_function=stream, model_name="local")


fallback = FallbackModel(impatient_model(), responses)
add("recover_fallback", partial(arun, fallback, True), "first_opens", recover=1)
add("recover_other_model", partial(arun, hangs_at_first(), True), recover=1)


async def main():
    async with mcp_server.serving():
        await remote("play:call_remote_lookup:warm.remote")
        await run_all()


asyncio.run(main())
