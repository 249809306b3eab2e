"""A server that sends the replies it is given, and one call to it through each real library."""

import asyncio
import json
import struct
import threading
import zlib
from collections import deque
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MESSAGES = [{"role": "user", "content": "Hello."}]
replies = deque()
"""Each has `json`, `events` or a Bedrock `fault`, and may have `status` and `headers`."""


def _fault_frame(name):
    fields = {":message-type": "exception", ":exception-type": name}
    head = b"".join(
        struct.pack(f"!B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = b'{"message": "No."}'
    frame = struct.pack("!II", len(head) + len(body) + 16, len(head))
    frame += struct.pack("!I", zlib.crc32(frame)) + head + body
    return frame + struct.pack("!I", zlib.crc32(frame))


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        reply = replies.popleft()
        if "events" in reply:
            kind, body = "text/event-stream", "".join(map(_event, reply["events"])).encode()
        elif "fault" in reply:
            kind, body = "application/vnd.amazon.eventstream", _fault_frame(reply["fault"])
        else:
            kind, body = "application/json", json.dumps(reply["json"]).encode()
        self.send_response(reply.get("status", 200))
        headers = {"content-type": kind, "content-length": len(body), **reply.get("headers", {})}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


_server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
threading.Thread(target=_server.serve_forever, daemon=True).start()
URL = f"http://127.0.0.1:{_server.server_port}"
_CLIENT = {"base_url": URL, "api_key": "none", "max_retries": 0}
_AWS = {"region_name": "us-east-1", "aws_access_key_id": "a", "aws_secret_access_key": "b"}


@cache
def _openai():
    import openai

    return openai.OpenAI(**_CLIENT)


@cache
def _anthropic():
    import anthropic

    return anthropic.Anthropic(**_CLIENT)


@cache
def _botocore():
    import botocore.config
    import botocore.session

    config = botocore.config.Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
    session = botocore.session.Session()
    return session.create_client("bedrock-runtime", endpoint_url=URL, config=config, **_AWS)


def _read(reply, stream):
    return list(reply) if stream else reply


def chat(model, stream):
    _read(_openai().chat.completions.create(model=model, messages=MESSAGES, stream=stream), stream)


def responses(model, stream, **options):
    _read(_openai().responses.create(model=model, input="Hello.", stream=stream, **options), stream)


def background(model, stream):
    responses(model, stream, background=True)


def poll(model, stream):
    _read(_openai().responses.retrieve("resp", stream=stream), stream)


def raw_poll(model, stream):
    _openai().responses.with_raw_response.retrieve("resp").parse()


def lazy_poll(model, stream):
    with _openai().responses.with_streaming_response.retrieve("resp") as response:
        response.parse()


def async_poll(model, stream):
    import openai

    async def call():
        async with openai.AsyncOpenAI(**_CLIENT) as client:
            await client.responses.retrieve("resp")

    asyncio.run(call())


def cancel(model, stream):
    _openai().responses.cancel("resp")


def embeddings(model, stream):
    _openai().embeddings.create(model=model, input="Hello.")


def messages(model, stream):
    ask = {"model": model, "max_tokens": 9, "messages": MESSAGES, "stream": stream}
    _read(_anthropic().beta.messages.create(**ask), stream)


def bedrock(model, stream):
    import anthropic

    keys = {"aws_region": "us-east-1", "aws_access_key": "a", "aws_secret_key": "b"}
    with anthropic.AnthropicBedrock(base_url=URL, max_retries=0, **keys) as client:
        ask = {"model": model, "max_tokens": 9, "messages": MESSAGES, "stream": stream}
        _read(client.messages.create(**ask), stream)


def boto(model, stream):
    if stream:
        list(_botocore().invoke_model_with_response_stream(modelId=model, body="{}")["body"])
    else:
        _botocore().invoke_model(modelId=model, body="{}")


def requests(model, stream):
    import requests

    requests.post(URL).raise_for_status()


def langchain(model, stream):
    from langchain_openai import ChatOpenAI

    llm = ChatOpenAI(model=model, use_responses_api=True, **_CLIENT)
    _read((llm.stream if stream else llm.invoke)("Hello."), stream)


def langchain_own(model, stream):
    """A model with no client that is watched. The reply is its `usage_metadata`."""
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Own(GenericFakeChatModel):
        model: str

    reply = AIMessage("Hi.", usage_metadata=replies.popleft()["json"])
    Own(model=model, messages=iter([reply])).invoke("Hello.")


def pydantic_ai(model, stream, **settings):
    import openai
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def call():
        async with openai.AsyncOpenAI(**_CLIENT) as client:
            llm = OpenAIResponsesModel(model, provider=OpenAIProvider(openai_client=client))
            await Agent(llm, model_settings=settings).run("Hello.")

    asyncio.run(call())


def pydantic_ai_background(model, stream):
    pydantic_ai(model, stream, openai_background=True)


def pydantic_ai_own(model, stream):
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    async def answer(*_):
        return ModelResponse([TextPart("Hi.")], usage=RequestUsage(**replies.popleft()["json"]))

    asyncio.run(Agent(FunctionModel(answer, model_name=model)).run("Hello."))


def agents(model, stream):
    import openai
    from agents import Agent, OpenAIResponsesModel, Runner

    async def call():
        async with openai.AsyncOpenAI(**_CLIENT) as client:
            agent = Agent("test", model=OpenAIResponsesModel(model, client))
            async for _ in Runner.run_streamed(agent, "Hello.").stream_events():
                pass

    asyncio.run(call())


def play(call, model="test-model"):
    """`call` names one of the functions above as `via`, and is its reply."""
    replies.clear()
    replies.extend([call, *call.get("then", [])])
    globals()[call["via"]](model, "events" in call or "fault" in call)
