"""Chunks that have been received are read several in a row, and none waits for a later one."""

import asyncio
import os
import socket
import subprocess
import threading
import zlib
from contextlib import contextmanager, nullcontext

import httpx
import httpx2
import pytest

from agents_sdk._model.run import Holder, Options, Run, current
from agents_sdk.integrations._calls.calls import Place
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._clients.bodies import RESPONSES, Body
from agents_sdk.integrations._clients.replies import ReplyWatch
from integrations import staging
from integrations.model_server import Chat, encoded

FORMAT = Chat({"model": "test-model", "stream": True}, has_usage=False)
EVENTS = [encoded(FORMAT, FORMAT.chunk({"content": f"{each} "})) for each in range(100)]
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"
either_library = pytest.mark.parametrize("http", [httpx, httpx2])


@pytest.fixture(autouse=True)
def unwrapped_afterwards():
    yield
    RESPONSES.turn_off()


def chunked(pieces):
    return b"".join(b"%x\r\n%s\r\n" % (len(each), each) for each in pieces)


@pytest.fixture
async def answering():
    """A server that sends the given bytes at once, and then nothing more."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        writers = []

        async def answer(reader, writer):
            writers.append(writer)
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answering.reply)

        def answering(body, headers=b""):
            answering.reply = HEAD + headers + b"\r\n" + body
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        async with await asyncio.start_server(answer, sock=listener):
            yield answering
            for each in writers:
                each.close()


@contextmanager
def watching(response, is_async):
    run = Run(Holder(lambda: 0.0, lambda: None), Options("test", idle=60))
    run.open(None)
    token = current.set(run.root)
    watch = ReplyWatch(Place(run.root, "openai", CallOptions(spend=False)), "model", "")
    Body(watch, response, True, is_async)
    yield watch
    current.reset(token)


def read(http, url, count, prepare=lambda response: None, **options):
    """Returns the chunks, and how much had been taken from the connection with the first."""
    with http.Client(trust_env=False, timeout=20) as client, client.stream("GET", url) as response:
        prepare(response)
        with watching(response, is_async=False):
            chunks = response.iter_bytes(**options)
            first, taken = next(chunks), response.num_bytes_downloaded
            return [first, *(next(chunks) for _ in range(count - 1))], taken


async def read_async(http, url, count):
    client = http.AsyncClient(trust_env=False, timeout=20)
    async with client, client.stream("GET", url) as response:
        with watching(response, is_async=True):
            chunks = response.aiter_bytes()
            first, taken = await anext(chunks), response.num_bytes_downloaded
            found = [first, *[await anext(chunks) for _ in range(count - 1)]]
            await chunks.aclose()
            return found, taken


@either_library
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "rest", [b"", b"1", b"1f\r\n", b"0\r\n", b"00\r\nexpires: ", b"nonsense\r\n"]
)
async def test_every_whole_chunk_is_handed_on_whatever_follows(answering, http, is_async, rest):
    arguments = http, answering(chunked(EVENTS) + rest), len(EVENTS)
    reading = read_async(*arguments) if is_async else asyncio.to_thread(read, *arguments)
    chunks, taken = await reading
    assert chunks == EVENTS
    assert len(EVENTS[0]) < taken < sum(map(len, EVENTS))


@either_library
async def test_a_compressed_chunk_may_hold_nothing_so_none_is_read_ahead(answering, http):
    packer = zlib.compressobj(wbits=31)
    first, second = (packer.compress(e) + packer.flush(zlib.Z_SYNC_FLUSH) for e in EVENTS[:2])
    url = answering(chunked([first, second[:1]]), b"content-encoding: gzip\r\n")
    assert await asyncio.to_thread(read, http, url, 1) == (EVENTS[:1], len(first))


@either_library
async def test_nothing_is_read_ahead_for_a_given_chunk_size(answering, http):
    size = len(EVENTS[0])
    url = answering(chunked([EVENTS[0], b":"]))
    assert await asyncio.to_thread(read, http, url, 1, chunk_size=size) == (EVENTS[:1], size)


@either_library
async def test_nothing_is_read_ahead_through_the_hosts_own_stream(answering, http):
    class WithoutComments(http.SyncByteStream):
        def __init__(self, response):
            self._stream, response.stream = response.stream, self

        def __iter__(self):
            return (each for each in self._stream if not each.startswith(b":"))

    url = answering(chunked([EVENTS[0], b": ping\n\n"]))
    chunks, _ = await asyncio.to_thread(read, http, url, 1, WithoutComments)
    assert chunks == EVENTS[:1]


CLIENTS = """
import anthropic, openai
from agents_sdk.integrations._clients.received import chunk_check
from benchmarks.measures.model_replies import serve

url, asked = serve(), {"model": "test-model", "messages": [], "max_tokens": 1, "stream": True}
for create in (
    openai.OpenAI(base_url=f"{url}/chat/chunked").chat.completions.create,
    anthropic.Anthropic(base_url=f"{url}/messages/chunked").messages.create,
):
    with create(**asked) as stream:
        assert chunk_check(stream.response), create
        list(stream)
"""


def test_it_can_be_told_through_the_real_clients(model):
    env = os.environ | staging.environment(model)
    subprocess.run([staging.PYTHON, "-c", CLIENTS], env=env, check=True, timeout=staging.PATIENCE)


def outcome(http, url, is_watched, at_first=lambda response: None):
    """Every chunk that the host gets, and the error after them."""
    got = []
    with (
        http.Client(trust_env=False, timeout=20) as client,
        client.stream("GET", url) as response,
        watching(response, is_async=False) if is_watched else nullcontext(),
    ):
        try:
            for each in response.iter_bytes():
                got.append(each)
                if len(got) == 1:
                    at_first(response)
        except Exception as error:
            got.append(type(error))
    return got


@either_library
@pytest.mark.parametrize("rest", [b"1" * 21 + b"\r\nx", b"0" * 20 + b"1\r\nx", b"1\r\nx!!"])
async def test_a_broken_stream_gives_all_that_came_before_its_error(answering, http, rest):
    url = answering(chunked(EVENTS[:9]) + rest)
    bare, watched = [await asyncio.to_thread(outcome, http, url, each) for each in (False, True)]
    assert watched == bare
    assert bare[-1] is http.RemoteProtocolError


@either_library
async def test_a_reader_that_goes_on_after_closing_gets_what_it_would_unwatched(answering, http):
    url, close = answering(chunked(EVENTS[:9])), http.Response.close
    bare = await asyncio.to_thread(outcome, http, url, False, close)
    assert await asyncio.to_thread(outcome, http, url, True, lambda each: each.close()) == bare


@either_library
def test_a_reply_can_be_read_again_while_its_connection_serves_another(http):
    def serve():
        with listener.accept()[0] as connection:
            for _ in range(2):
                connection.recv(1 << 16)
                connection.sendall(HEAD + b"\r\n" + chunked([*EVENTS[:9], b""]))

    with socket.create_server(("127.0.0.1", 0)) as listener, http.Client(trust_env=False) as client:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=serve, daemon=True).start()
        with client.stream("GET", url) as first, watching(first, is_async=False):
            whole = first.read()
            with client.stream("GET", url) as second:
                next(chunks := second.iter_raw())
                assert b"".join(first.iter_bytes()) == whole
                chunks.close()


def test_an_async_reader_needs_no_asyncio():
    """As under trio."""

    class Stream(httpx.AsyncByteStream):
        async def __aiter__(self):
            for each in EVENTS:
                yield each

    async def read_all():
        response = httpx.Response(200, stream=Stream())
        with watching(response, is_async=True):
            return [each async for each in response.aiter_bytes()]

    with pytest.raises(StopIteration) as end:
        read_all().send(None)
    assert end.value.value == EVENTS
