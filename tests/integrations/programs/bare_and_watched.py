"""Healthy programs that report all that they can see. Each is run bare, and then watched."""

import asyncio
import copy
import gc
import inspect
import os
import pickle
import sys
import warnings
import weakref
from collections.abc import Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anthropic
import mcp_server
import openai
import pydantic_ai
import requests
from harness import URL
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from mcp import Client
from pydantic_ai.models.test import TestModel

_cases = []


def observed(function):
    _cases.append(function)
    return function


def observe_all():
    return {
        each.__name__: asyncio.run(each()) if inspect.iscoroutinefunction(each) else each()
        for each in _cases
    }


def ask(play):
    content = f"play:{play}:compared.{os.urandom(4).hex()}"
    return {
        "model": "test-model",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": content}],
    }


def artifact_of(thing):
    @tool(response_format="content_and_artifact")
    def fetch(query: str):
        """Hands something over."""
        return "found", thing

    return fetch.invoke(
        {"type": "tool_call", "name": "fetch", "args": {"query": ""}, "id": "1"}
    ).artifact


@observed
def streamed_artifact():
    return len(artifact_of(requests.get(f"{URL}/bytes", stream=True)).raw.read())


class Spy(Mapping):
    def __init__(self):
        self.ran = []

    def __getitem__(self, key):
        self.ran.append("getitem")

    def __iter__(self):
        self.ran.append("iter")
        return iter(range(len(self)))

    def __len__(self):
        self.ran.append("len")
        return 100_000

    def __reduce_ex__(self, protocol):
        self.ran.append("reduce")
        return dict, ()


@observed
def lazy_artifact():
    return artifact_of(Spy()).ran


@observed
def lifetime_of_an_artifact():
    with open(__file__) as file:
        alive = weakref.ref(artifact_of(file))
    del file
    gc.collect()
    return alive() is None


@observed
def text_of_a_tools_error():
    asked = []

    class Costly(Exception):
        def __str__(self):
            asked.append("str")
            return "costly"

    @tool
    def fail(query: str):
        """Fails."""
        raise Costly

    with suppress(Costly):
        fail.invoke("")
    return asked


def copies_of(error):
    # The oldest client's errors can be pickled, but not loaded again.
    pickle.dumps(error)
    copies = pickle.loads(pickle.dumps(vars(error))), copy.deepcopy(vars(error))
    return [[type(error).__name__, each["body"], sorted(vars(each["response"]))] for each in copies]


@observed
def error_in_a_stream():
    try:
        list(anthropic.Anthropic().messages.create(**ask("overloaded"), stream=True))
    except anthropic.APIError as error:
        return copies_of(error)


@observed
async def error_in_an_async_stream():
    async with anthropic.AsyncAnthropic() as client:
        try:
            async for _ in await client.messages.create(**ask("overloaded"), stream=True):
                pass
        except anthropic.APIError as error:
            return copies_of(error)


@observed
def open_response():
    usage = {"stream_options": {"include_usage": True}}
    with openai.OpenAI().chat.completions.create(**ask("plain"), stream=True, **usage) as stream:
        response, chunks = stream.response, stream.response.iter_bytes()
        kinds = [type(each).__qualname__ for each in (stream, response, response.stream, chunks)]
        seen = [kinds, sorted(vars(response)), chunks.__qualname__]
        return [*seen, b"".join(chunks).endswith(b"[DONE]\n\n")]


class Errors(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.heard = []

    def on_llm_error(self, error, **_):
        self.heard.append(repr(error))

    on_chain_error = on_llm_error


def streams():
    graph = StateGraph(MessagesState).add_node("say", lambda _: {"messages": ["hello"]})
    graph = graph.add_edge(START, "say").compile(checkpointer=InMemorySaver())
    for runnable, given in ((FakeListChatModel(responses=["abc"]), ""), (graph, {"messages": []})):
        errors = Errors()
        yield runnable, given, {"callbacks": [errors], "configurable": {"thread_id": "1"}}, errors


@observed
def thrown_into_a_stream():
    seen = []
    for runnable, given, config, errors in streams():
        next(stream := runnable.stream(given, config))
        try:
            stream.throw(KeyError("mine"))
        except KeyError as error:
            seen.append([errors.heard, repr(error), repr(error.__context__)])
    return seen


@observed
async def thrown_into_an_async_stream():
    seen = []
    for runnable, given, config, errors in streams():
        await anext(stream := runnable.astream(given, config))
        try:
            await stream.athrow(KeyError("mine"))
        except KeyError as error:
            seen.append([errors.heard, repr(error), repr(error.__context__)])
    return seen


def warn_at_each_level():
    """As far up as the first frame of this file, past the library's."""
    frame, level = sys._getframe(2), 3
    while frame.f_code.co_filename != __file__:
        level += "agents_sdk" not in frame.f_code.co_filename
        frame = frame.f_back
    for each in range(2, level + 1):
        warnings.warn("Old.", stacklevel=each)


def places_of(caught):
    return [
        f"{Path(each.filename).name}:{each.lineno}"
        for each in caught
        if str(each.message) == "Old."
    ]


@observed
def warnings_of_a_tool():
    @tool
    def old(query: str):
        """Warns."""
        warn_at_each_level()

    with warnings.catch_warnings(record=True, action="always") as caught:
        old.invoke("")
    return places_of(caught)


@observed
async def warnings_and_types_of_a_model():
    with warnings.catch_warnings(record=True, action="always") as caught:

        class Old(TestModel):
            def __init_subclass__(cls):
                super().__init_subclass__()
                warn_at_each_level()

            @asynccontextmanager
            async def request_stream(self, *args):
                warn_at_each_level()
                async with super().request_stream(*args) as response:
                    yield response

        class Older(Old): ...

        parameters = pydantic_ai.models.ModelRequestParameters()
        async with (manager := Older().request_stream([], None, parameters)) as response:
            events = [type(each).__name__ async for each in response]
    return [places_of(caught), type(manager).__name__, type(response).__name__, events]


@observed
async def mcp_progress():
    seen = []
    for server in (mcp_server.on_stdio(), mcp_server.server):
        heard = []

        async def handle(message, heard=heard):
            heard.append(message.params.progress_token)

        async with Client(server, message_handler=handle) as client:
            mine = await client.call_tool("token", {}, meta={"progress_token": "job-7"})
            await client.call_tool("token", {})
            await client.list_tools()
        seen.append([mine.content[0].text, heard])
    return seen
