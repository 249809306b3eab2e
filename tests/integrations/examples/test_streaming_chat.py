"""The streaming chat example, and a blocking generator that streams a graph."""

import asyncio
import json
import random
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import psutil
from aiohttp import web

from integrations import staging
from integrations.model_server import Chat
from integrations.staging import PATIENCE, ROOT
from support.servers import free_port
from support.waiting import until

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
TOOL_CALLS = {
    "sum": ("calculate", {"sql": "SELECT 1 + 1"}),
    "stock": ("check_stock", {"item": "tea"}),
    "endless query": ("calculate", {"sql": ENDLESS}),
    "silent warehouse": ("check_stock", {"item": "never"}),
    "stuck report": ("make_report", {}),
}
HANGS = ["endless query"] + ["silent warehouse", "hangs up", "stops reading"] * 3
HANGS += ["silent model", "stuck report"] * 5
IDLE = 8


@asynccontextmanager
async def backends():
    """The model and the warehouse."""
    state = SimpleNamespace(open=0, asked=set())

    @web.middleware
    async def counted(request, handler):
        state.open += 1
        try:
            return await handler(request)
        finally:
            state.open -= 1

    async def complete(request):
        body = await request.json()
        last = body["messages"][-1]
        play = last["content"] if last["role"] == "user" else "answer"
        words, tools, pieces = ["all ", "is ", "well"], [], []
        if play in TOOL_CALLS:
            words, tools, pieces = [], [TOOL_CALLS[play][0]], [json.dumps(TOOL_CALLS[play][1])]
        elif play.startswith("chat-"):
            words, tools, pieces = [], ["check_stock"], [json.dumps({"item": play})]
        elif play == "stops reading":
            # Random, since text that repeats itself would be a stall of the model's.
            words = [random.Random(n).randbytes(125_000).hex() for n in range(24)]
        elif play == "slow":
            words *= 5
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        response.force_close()
        await response.prepare(request)
        for number, each in enumerate(Chat(body, True).events([], words, tools, pieces)):
            data = each if isinstance(each, str) else json.dumps(each)
            await response.write(f"data: {data}\n\n".encode())
            await asyncio.sleep(
                3600 if play == "silent model" and number else 0.2 * (play == "slow")
            )
        return response

    async def stock(request):
        state.asked.add(item := request.query["item"])
        await asyncio.sleep(0 if item == "tea" else 3600)
        return web.Response(text="7")

    app = web.Application(middlewares=[counted], client_max_size=10**8)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/stock", stock)])
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    await web.SockSite(runner, listener, backlog=512).start()
    state.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield state
    finally:
        await runner.cleanup()


async def serve(stack, model, folder, app):
    env = {
        "CHAT_IDLE": str(IDLE),
        "CHAT_STOCK_URL": f"{model.url}/stock",
        "CHAT_REPORT_COMMAND": "sh -c 'sleep 600' | cat",
    }
    port, uvicorn = free_port(), staging.PYTHON.with_name("uvicorn")
    options = "--app-dir", folder, "--port", str(port), "--no-access-log", app
    service = staging.start(stack, model, uvicorn, *options, env=env)
    await until(lambda: "Uvicorn running" in service.log, lambda: service.log, PATIENCE)
    return service, port


def client(port):
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(PATIENCE)
    return aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector, timeout=timeout)


async def test_of_200_chats_exactly_the_hung_tenth_is_aborted_and_nothing_is_left(stack):
    async with backends() as model:
        service, port = await serve(stack, model, ROOT / "examples", "streaming_chat:app")
        process, hung = psutil.Process(service.popen.pid), dict(enumerate(HANGS))

        def connections():
            found = process.net_connections()
            return [each for each in found if each.raddr and each.raddr.port != stack.redis.port]

        async def chat(http, id, play):
            if play in ("hangs up", "stops reading"):
                return await misbehave(id, play)
            async with http.get(f"/chats/{id}", params={"message": play}) as response:
                try:
                    return (await response.text()).split("event: ")[-1].partition("\n")[0]
                except aiohttp.ClientPayloadError:
                    return "aborted"

        async def misbehave(id, play):
            reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1024)
            path = f"/chats/{id}?message={id if play == 'hangs up' else 'stops+reading'}"
            writer.write(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            if play == "hangs up":
                await until(lambda: id in model.asked, timeout=PATIENCE)
            else:
                await stack.alerts.until("session_aborted", PATIENCE, sessionId=id)
                assert b"event: done" not in await reader.read()
            writer.close()
            return "aborted"

        async with client(port) as http:
            # Enough at once to start every thread that the loop's pool will ever have.
            warm_up = (chat(http, f"warm-up-{n}", "stock") for n in range(40))
            assert await asyncio.gather(*warm_up) == ["done"] * 40
            await until(lambda: not stack.live_sessions() and not connections(), connections)
            threads = process.num_threads()

            plays = [hung.get(n) or ["hello", "sum", "stock", "slow"][n % 4] for n in range(200)]
            ends = await asyncio.gather(*(chat(http, f"chat-{n}", p) for n, p in enumerate(plays)))
            assert ends == ["aborted"] * 20 + ["done"] * 180
            await until(lambda: not stack.live_sessions(), stack.live_sessions, PATIENCE)
            await until(lambda: len(stack.alerts.of("session_aborted")) == 20)

            await until(lambda: not model.open and not connections(), connections)
            await until(lambda: not process.children(recursive=True), process.children)
            await until(lambda: process.num_threads() <= threads, process.threads)
            assert await chat(http, "chat-0", "hello") == "done"

    assert {each["sessionId"] for each in stack.alerts.events} == {f"chat-{n}" for n in hung}
    for number in hung:
        types = stack.alerts.types(sessionId=f"chat-{number}")
        assert types == ["deadlock_detected", "session_aborted"]
    assert [each["leftRunning"] for each in stack.alerts.of("session_aborted")] == [[]] * 20
    # The server logs the error that makes it break a stream, and nothing else goes wrong.
    logged = service.log.split("ERROR:")
    assert "Traceback" not in logged[0] and len(logged) <= 21
    assert all("SessionAborted" in each.strip().splitlines()[-1] for each in logged[1:])


async def test_a_blocking_generator_is_healthy_while_its_graph_s_tokens_flow(stack):
    async with backends() as model:
        _, port = await serve(stack, model, staging.PROGRAMS, "blocking_stream:app")
        async with client(port) as http:
            await (await http.get("/hello/600")).text()
            assert await (await http.get("/slow/1.5")).text() == "hello " + "all is well" * 5
    stack.watched_for(0.2)
    assert stack.alerts.events == []
