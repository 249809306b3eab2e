"""OpenAI Agents, with its tracing off."""

import asyncio
import time
from functools import partial

import harness
import httpx  # noqa: F401  The MCP client imports it late, and other threads would see half of it.
import mcp_server
import openai
from agents import (
    Agent,
    CustomTool,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    function_tool,
)
from agents.mcp import MCPServerStreamableHttp
from harness import LONG, PRICES, add, case, on_main_thread, run_all, way, wd

from agents_sdk import current_session

wd.instrument("openai-agents", prices=PRICES)


@function_tool(needs_approval=True)
def approve(query: str) -> str:
    """Needs a person's consent."""
    return "yes"


TOOLS = [
    *map(function_tool, (harness.hang_async, harness.hang_sync, harness.lookup, harness.work)),
    *map(function_tool, (harness.block, harness.block_loop)),
    approve,
]
client = openai.AsyncOpenAI()
responses = Agent("a", model=OpenAIResponsesModel("test-model", client), tools=TOOLS)
chat = responses.clone(
    model=OpenAIChatCompletionsModel("test-model", client),
    model_settings=ModelSettings(include_usage=True),
)


def approved(result):
    state = result.to_state()
    for each in result.interruptions:
        state.approve(each)
    return state


async def arun(agent, streams, given):
    while True:
        if streams:
            result = Runner.run_streamed(agent, given, max_turns=1000)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, given, max_turns=1000)
        if not result.interruptions:
            return result.final_output
        await asyncio.sleep(LONG)
        given = approved(result)


def run(given):
    # A client's connections belong to one loop, and each thread has its own.
    own = openai.AsyncOpenAI(http_client=openai.DefaultAsyncHttpxClient(verify=False))
    agent = responses.clone(model=OpenAIResponsesModel("test-model", own))
    while (result := Runner.run_sync(agent, given, max_turns=1000)).interruptions:
        time.sleep(LONG)
        given = approved(result)
    return result.final_output


way("sync", run, False)
way("async", partial(arun, responses, False), False)
way("async-stream", partial(arun, responses, True), True)
way("chat-async-stream", partial(arun, chat, True), True)
on_main_thread("main-sync", run, "openai-agents")

specialist = responses.clone(name="specialist")
add(
    "hand_off",
    partial(arun, responses.clone(handoffs=[specialist]), False),
    "call_transfer_to_specialist",
)
UNREAD = []


@case("endless")
async def unread_run(prompt):
    UNREAD.append(Runner.run_streamed(responses, prompt))
    with current_session().step("wait"):
        await harness.hang_async("")


@case("slow_text")
async def agent_in_a_tool(prompt):
    @function_tool
    async def delegate(query: str) -> str:
        return await arun(responses, True, prompt)

    return await arun(responses.clone(tools=[delegate]), False, "play:call_delegate:delegating")


@case("call_custom")
async def custom_tool(prompt):
    tool = CustomTool("custom", "Never returns.", lambda _, text: harness.hang_async(text))
    return await arun(responses.clone(tools=[tool]), False, prompt)


@case("call_remote_hang")
async def mcp_tool(prompt):
    async with MCPServerStreamableHttp(
        {"url": mcp_server.URL}, client_session_timeout_seconds=None
    ) as server:
        return await arun(responses.clone(mcp_servers=[server]), False, prompt)


add("slow_mcp_tool", mcp_tool, "call_remote_slow")
add("recover_mcp_tool", mcp_tool, "call_remote_hang", recover=1)
add("recover_custom_tool", custom_tool, "call_custom", recover=1)


async def main():
    async with mcp_server.serving():
        await run_all(
            lambda: {"unread_run_ended": all(each.run_loop_task.done() for each in UNREAD)}
        )


asyncio.run(main())
