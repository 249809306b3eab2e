"""A thread that is freed from a client's wait takes its call along, and no other caller's."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import anyio.from_thread
import grpc
import h2.config
import h2.connection
import h2.events
import httpx
import httpx2
import pytest

from support.aborting import abort_job
from support.waiting import wait_for

HTTP2_WINDOW = 65_535


class Calls:
    """What a server sees. A call is answered once `answer` is set."""

    def __init__(self):
        self.begun, self.cancelled, self.answer = set(), set(), threading.Event()
        self.uploaded = 0


@contextmanager
def over_grpc(calls, style):
    def serve(request, context):
        calls.begun.add(name := request.decode())
        wait_for(lambda: calls.answer.is_set() or not context.is_active())
        if not context.is_active():
            calls.cancelled.add(name)
        return request

    handlers = {
        "One": grpc.unary_unary_rpc_method_handler(serve),
        "Many": grpc.unary_stream_rpc_method_handler(lambda *call: iter([serve(*call)])),
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("T", handlers)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        one, many = channel.unary_unary("/T/One"), channel.unary_stream("/T/Many")
        call = {
            "unary": one,
            "future": lambda request: one.future(request).result(),
            "stream": lambda request: next(many(request)),
        }[style]
        yield lambda name: call(name.encode()).decode()
    server.stop(0).wait()


def serve_http2(listener, calls):
    """httpcore garbles two calls that write at once, so a call counts once it has done writing."""
    connection, _ = listener.accept()
    is_set_up = False
    state, streams = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False)), {}
    state.initiate_connection()
    connection.settimeout(0.01)
    with connection, suppress(ConnectionError):
        while True:
            connection.sendall(state.data_to_send())
            with suppress(TimeoutError):
                if not (data := connection.recv(65536)):
                    return
                for event in state.receive_data(data):
                    if isinstance(event, h2.events.RequestReceived):
                        streams[event.stream_id] = dict(event.headers)[b":path"][1:].decode()
                    elif isinstance(event, h2.events.SettingsAcknowledged):
                        is_set_up = True
                    elif isinstance(event, h2.events.DataReceived):
                        calls.uploaded += len(event.data)
                    elif isinstance(event, h2.events.StreamReset):
                        calls.cancelled.add(streams.pop(event.stream_id))
            calls.begun.update(streams.values() if is_set_up else ())
            while streams and calls.answer.is_set():
                stream, name = streams.popitem()
                state.send_headers(stream, [(":status", "200")])
                state.send_data(stream, name.encode(), end_stream=True)


@contextmanager
def over_http2(calls, _, library=httpx):
    """The server accepts one connection, so every call is on the same."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_http2, args=(listener, calls), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with library.Client(
            base_url=url, http1=False, http2=True, timeout=60, trust_env=False
        ) as client:
            yield lambda name, body=None: client.request("GET", f"/{name}", content=body).text


@contextmanager
def over_a_loop(calls, style):
    """As the blocking face of an async client does."""

    async def serve(name):
        calls.begun.add(name)
        try:
            while not calls.answer.is_set():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            calls.cancelled.add(name)
            raise
        return name

    with anyio.from_thread.start_blocking_portal() as portal:
        loop = portal.call(asyncio.get_running_loop)
        if style == "portal":
            yield lambda name: portal.call(serve, name)
        else:
            yield lambda name: asyncio.run_coroutine_threadsafe(serve(name), loop).result()


CLIENTS = [
    (over_grpc, "unary"),
    (over_grpc, "future"),
    (over_grpc, "stream"),
    (over_http2, "it reads for both"),
    (over_http2, "the other reads for both"),
    (over_a_loop, "portal"),
    (over_a_loop, "threadsafe"),
]


@pytest.mark.parametrize("where", ["worker", "main"])
@pytest.mark.parametrize(("client", "style"), CLIENTS)
def test_its_call_is_cancelled_and_another_s_is_answered(wd, operator, client, style, where):
    calls, others = Calls(), []
    with ThreadPoolExecutor(1) as outside, client(calls, style) as call:

        def begin_another():
            others.append(outside.submit(call, "other"))
            wait_for(lambda: "other" in calls.begun)

        def once_blocked():
            wait_for(lambda: "hung" in calls.begun)
            others or begin_another()

        try:
            if style == "the other reads for both":
                begin_another()
            abort_job(wd, operator, lambda: call("hung"), once_blocked, where)
            wait_for(lambda: calls.cancelled == {"hung"})
        finally:
            calls.answer.set()
        assert (others[0].result(), call("next")) == ("other", "next")


@pytest.mark.parametrize("body", [None, bytes(200_000)], ids=["for its answer", "for room to send"])
@pytest.mark.parametrize("library", [httpx, httpx2], ids=lambda each: each.__name__)
def test_a_call_is_freed_from_the_end_of_a_long_queue_to_read(wd, operator, library, body):
    """One thread reads for all, and the rest wait for a lock that it takes again at once."""
    calls, names, others = Calls(), [f"other{number}" for number in range(30)], []

    def once_blocked():
        wait_for(lambda: "hung" in calls.begun and calls.uploaded == (HTTP2_WINDOW if body else 0))

    with ThreadPoolExecutor(len(names)) as outside, over_http2(calls, None, library) as call:
        try:
            for name in names:
                others.append(outside.submit(call, name))
                wait_for(lambda: len(calls.begun) == len(others))
            abort_job(wd, operator, lambda: call("hung", body), once_blocked)
            wait_for(lambda: calls.cancelled == {"hung"})
        finally:
            calls.answer.set()
        assert ([each.result() for each in others], call("next")) == (names, "next")
