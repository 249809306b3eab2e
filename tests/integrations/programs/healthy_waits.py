"""Work that is quiet for longer than a limit, and healthy. And hangs that look like it."""

import asyncio
import time
from functools import partial

import agents
import anthropic
import harness
import httpx2
import mcp_server
import openai
import pydantic_ai
import tenacity
from harness import LONG, URL, add, case, limited
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.llms import create_base_retry_decorator
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy
from mcp import Client
from pydantic_ai import retries
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from agents_sdk import current_session

gpt, agpt, claude = openai.OpenAI(), openai.AsyncOpenAI(), anthropic.Anthropic()
chat = ChatOpenAI(model="test-model", stream_usage=True)


def ask(prompt):
    return {
        "model": "test-model",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": prompt}],
    }


def with_openai(prompt, client=gpt, **options):
    return client.chat.completions.create(**ask(prompt), **options).choices[0].message.content


def with_anthropic(prompt, client=claude):
    return client.messages.create(**ask(prompt)).content[0].text


def streamed(client, prompt):
    with client.messages.stream(**ask(prompt)) as stream:
        block = stream.get_final_message().content[-1]
    return block.text if block.type == "text" else block.name


async def with_agents(prompt, client=agpt, **settings):
    model = agents.OpenAIResponsesModel("test-model", client)
    agent = agents.Agent("a", model=model, model_settings=agents.ModelSettings(**settings))
    return (await agents.Runner.run(agent, prompt)).final_output


async def with_pydantic_ai(prompt, client=agpt, **options):
    model = OpenAIChatModel("test-model", provider=OpenAIProvider(openai_client=client))
    return (await pydantic_ai.Agent(model, **options).run(prompt)).output


def in_a_child(prompt):
    with harness.wd.session(), current_session().step("ask"):
        return with_openai(prompt)


def with_langchain(prompt):
    return create_agent(chat).invoke({"messages": [prompt]})["messages"][-1].text


with_langchain("play:plain:warm.langchain")
for each in (
    with_openai,
    with_anthropic,
    with_langchain,
    with_agents,
    with_pydantic_ai,
    in_a_child,
):
    add(f"late.{each.__name__}", each, "late", idle=None)
add("late.stream", partial(streamed, claude), "late", idle=None)
impatient = gpt.with_options(timeout=0.5, max_retries=0)
add(
    "late.timeout_of_the_call",
    partial(with_openai, client=impatient, timeout=60),
    "late",
    idle=None,
)
add("late.second_attempt", partial(with_openai, timeout=LONG + 2), "late_twice", idle=None)
add("late.own_idle", with_openai, "late", idle=2.0)
add("late.own_first_token", with_openai, "late", limited("openai", first_token=2), idle=None)
add("late.pings", partial(with_openai, timeout=1), "pings", idle=None)


@case("no_answer", idle=None)
def the_clients_own_error(prompt):
    try:
        with_openai(prompt, impatient, timeout=3)
    except openai.APITimeoutError:
        return "done"


@case(idle=None)
async def hang_after_a_reply(prompt):
    await agpt.chat.completions.create(**ask(prompt))
    await harness.hang_async("")


AWS = {
    "aws_access_key": "none",
    "aws_secret_key": "none",
    "aws_region": "us-east-1",
    "base_url": URL,
}
bedrock, abedrock = anthropic.AnthropicBedrock(**AWS), anthropic.AsyncAnthropicBedrock(**AWS)
streamed(bedrock, "play:plain:warm.bedrock")


async def from_bedrock(prompt):
    async with abedrock.messages.stream(**ask(prompt)) as stream:
        return await stream.get_final_text()


for play in ("slow_text", "empty", "pings"):
    add(f"bedrock.sync.{play}", partial(streamed, bedrock), play)
    add(f"bedrock.async.{play}", from_bedrock, play)


class Buffering(BaseChatModel):
    """A model that has no client which we know."""

    _llm_type = "buffering"

    def _generate(self, *_, **__):
        raise NotImplementedError

    def _stream(self, *_, **__):
        yield ChatGenerationChunk(message=AIMessageChunk("Let me see."))
        for name, piece in (("lookup", '{"query": '), (None, '"x"}')):
            chunk = {"index": 0, "id": None, "name": name, "args": piece}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[chunk]))
            time.sleep(LONG if name else 0)


async def buffering(messages, info):
    yield {0: DeltaToolCall("final_result", '{"response": ')}
    await asyncio.sleep(LONG)
    yield {0: DeltaToolCall(json_args='["lookup"]}')}


async def arguments_in_pydantic_ai(prompt):
    agent = pydantic_ai.Agent(FunctionModel(stream_function=buffering), output_type=list[str])
    async with agent.run_stream(prompt) as result:
        return (await result.get_output())[0]


def arguments_in_chat(prompt):
    return [*chat.stream(prompt)] and "lookup"


def arguments_in_responses(prompt):
    with gpt.responses.stream(model="test-model", input=prompt) as stream:
        return stream.get_final_response().output[-1].name


gaps = limited(token_gap=2, first_token=60)
for name, function in {
    "anthropic": partial(streamed, claude),
    "bedrock": partial(streamed, bedrock),
    "chat": arguments_in_chat,
    "responses": arguments_in_responses,
    "langchain": lambda prompt: Buffering().invoke(prompt, stream=True).tool_calls[0]["name"],
    "pydantic_ai": arguments_in_pydantic_ai,
}.items():
    add(f"arguments.{name}", function, "held_argument", gaps)
harness.warm_up("chat", arguments_in_chat, "one_tool")
harness.warm_up("responses", arguments_in_responses, "one_tool")
add("arguments.text", partial(streamed, claude), "silent", gaps, idle=600)
hasty = limited("anthropic", token_gap=1, first_token=2)
add("arguments.too_long", partial(streamed, claude), "held_argument", hasty, idle=600)


def flaky(result="done"):
    failures = [ConnectionError()]

    def attempt(query: str = ""):
        """Fails once."""
        if failures:
            raise failures.pop()
        return result

    return attempt


def retried_node(pause=LONG):
    attempt, policy = flaky({"messages": ["done"]}), RetryPolicy(pause, jitter=False)
    graph = StateGraph(MessagesState).add_node("try", lambda _: attempt(), retry_policy=policy)
    return graph.add_edge(START, "try").compile()


def with_retry():
    return RunnableLambda(flaky()).with_retry(
        exponential_jitter_params={"initial": LONG, "jitter": 0}
    )


def retried_tool():
    middleware = ToolRetryMiddleware(initial_delay=LONG, backoff_factor=1, jitter=False)
    return create_agent(chat, [tool("lookup")(flaky())], middleware=[middleware])


def last_text(result):
    return result if isinstance(result, str) else result["messages"][-1].text


def invoke(make, prompt):
    return last_text(make().invoke({"messages": [prompt]}))


async def ainvoke(make, prompt):
    return last_text(await make().ainvoke({"messages": [prompt]}))


for make in (retried_node, with_retry, retried_tool):
    add(f"pause.{make.__name__}", partial(invoke, make), "one_tool")
    add(f"pause.async_{make.__name__}", partial(ainvoke, make), "one_tool")
add(
    "pause.provider_package", lambda _: create_base_retry_decorator([ConnectionError], 2)(flaky())()
)
add("pause.past_the_timeout", partial(invoke, partial(retried_node, 100)), timeout=2)


async def retried_by_agents(prompt):
    backoff = {"initial_delay": LONG, "max_delay": LONG, "jitter": False}
    retry = agents.ModelRetrySettings(max_retries=1, backoff=backoff, policy=lambda _: True)
    return await with_agents(prompt, agpt.with_options(max_retries=0), retry=retry)


async def retried_by_a_transport(prompt):
    kind = getattr(retries, "AsyncHTTPX2TenacityTransport", retries.AsyncTenacityTransport)
    config = {"wait": tenacity.wait_fixed(LONG), "stop": tenacity.stop_after_attempt(2)}
    inner = httpx2.AsyncHTTPTransport(verify=False)
    transport = kind(config, inner, lambda response: response.raise_for_status())
    client = agpt.with_options(http_client=httpx2.AsyncClient(transport=transport), max_retries=0)
    return await with_pydantic_ai(prompt, client)


add("pause.agents", retried_by_agents, "fails_once")
add("pause.pydantic_ai", retried_by_a_transport, "fails_once")
add(
    "pause.own_tenacity",
    lambda _: asyncio.run(tenacity.retry(wait=tenacity.wait_fixed(0.1))(refused)()),
)


async def refused():
    raise ConnectionError


async def on_a_socket(prompt):
    client = agpt.with_options(websocket_base_url=URL.replace("http", "ws") + "/v1")
    async with client.responses.connect() as connection:
        await connection.send({"type": "response.create", "model": "test-model", "input": prompt})
        async for event in connection:
            if event.type == "response.completed":
                break
    return event.response.output_text


add("socket.slow_text", on_a_socket, "slow_text")
add("socket.empty", on_a_socket, "empty")


@case()
async def own_progress_token(prompt):
    with current_session().waiting("its server"):
        client = await Client(mcp_server.on_stdio()).__aenter__()
    try:
        result = await client.call_tool(
            "remote_slow", {"query": ""}, meta={"progress_token": "job-7"}
        )
    finally:
        with current_session().waiting("its server"):
            await client.__aexit__(None, None, None)
    return result.content[0].text


@case("tool_loop", max_repeats=5)
def loop_of_an_unknown_tool(prompt):
    create_agent(chat, [tool(harness.work)]).invoke(
        {"messages": [prompt]}, {"recursion_limit": 10**6}
    )


@case("tool_loop", max_repeats=5)
def loop_of_a_plain_function(prompt):
    history = [prompt]
    while True:
        history.append(reply := chat.invoke(history))
        history.append(ToolMessage("same", tool_call_id=reply.tool_calls[0]["id"]))


@case("tool_loop", max_repeats=3)
def the_same_final_output_each_turn(prompt):
    history = [prompt]
    for _ in range(6):
        history.append(reply := chat.invoke(history))
        history += ToolMessage("Processed.", tool_call_id=reply.tool_calls[0]["id"]), "Again?"
    return "done"
