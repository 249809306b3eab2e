"""A user's tests of instrumented agents, which pytest runs in the frameworks' virtualenv."""

import asyncio
import inspect
import os

import agents
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from agents_sdk import SessionAborted, Watchdog

pytest_plugins = ["agents_sdk.testing"]

wd = Watchdog(service="support")
wd.instrument()
looked_up = []


def lookup(query: str) -> str:
    """Finds it."""
    looked_up.append(query)
    return "found"


def with_langgraph(prompt):
    agent = create_agent(ChatOpenAI(model="test-model"), [lookup])
    return agent.invoke({"messages": [("user", prompt)]})["messages"][-1].content


async def with_langgraph_streams(prompt):
    model = ChatOpenAI(model="test-model", http_async_client=openai.DefaultAsyncHttpxClient())
    given = {"messages": [("user", prompt)]}
    return [e async for e in create_agent(model, [lookup]).astream(given, stream_mode="messages")]


async def with_openai_agents(prompt):
    async with openai.AsyncOpenAI() as client:
        model = agents.OpenAIResponsesModel("test-model", client)
        agent = agents.Agent("a", model=model, tools=[agents.function_tool(lookup)])
        return (await agents.Runner.run(agent, prompt)).final_output


async def with_pydantic_ai(prompt):
    async with openai.AsyncOpenAI() as client:
        model = OpenAIChatModel("test-model", provider=OpenAIProvider(openai_client=client))
        return (await pydantic_ai.Agent(model, tools=[lookup]).run(prompt)).output


def with_a_bare_stream(prompt):
    messages = [{"role": "user", "content": prompt}]
    chat = openai.OpenAI().chat.completions
    return list(chat.create(model="test-model", messages=messages, stream=True))


def run(way, **options):
    looked_up.clear()
    prompt = f"play:one_tool:{os.urandom(4).hex()}"

    async def main():
        async with wd.session(**options):
            return await way(prompt)

    if inspect.iscoroutinefunction(way):
        return asyncio.run(main())
    with wd.session(**options):
        return way(prompt)


AGENTS = [with_langgraph, with_langgraph_streams, with_openai_agents, with_pydantic_ai]


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("way", AGENTS)
def test_an_abort_at_a_tool(watchdog, way, after):
    watchdog.abort_at("tool lookup", after=after)
    with pytest.raises(SessionAborted) as caught:
        run(way)
    assert (caught.value.reason, caught.value.step) == ("no_progress", "tool lookup")
    assert len(looked_up) == after
    assert [each.type for each in watchdog.events()] == ["deadlock_detected", "session_aborted"]


@pytest.mark.parametrize("way", [*AGENTS, with_a_bare_stream])
def test_an_abort_at_the_model(watchdog, way):
    watchdog.abort_at("model *")
    with pytest.raises(SessionAborted) as caught:
        run(way)
    assert caught.value.step == "model test-model" and not looked_up


@pytest.mark.parametrize(
    ("way", "step"),
    [*((way, step) for way in AGENTS for step in ("tool *", "model *")), (with_a_bare_stream, "*")],
)
def test_recovery(watchdog, way, step):
    watchdog.abort_at(step)
    assert run(way, recover=1)
    assert len(looked_up) == (step == "model *")
    assert [each.type for each in watchdog.events()] == ["deadlock_detected", "step_recovered"]
