"""Sessions in the generators behind a real server's streaming responses."""

import socket
import time

import httpx
import pytest

from support.outcomes import assert_freed

SERVER = """
    import uvicorn
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse
    app, slots, sync_slots = FastAPI(), asyncio.Semaphore(1), threading.Semaphore(1)
    CHUNK = bytes(16384)

    async def async_chunks(id, count):
        async with slots, wd.session(id, idle=1) as s:
            for _ in range(count):
                s.touch()
                yield CHUNK  # async_chunks is parked

    def sync_chunks(id, count):
        with sync_slots, wd.session(id, idle=1) as s:
            for _ in range(count):
                s.touch()
                yield CHUNK  # sync_chunks is parked

    @app.get("/{kind}/{id}/{count}")
    def stream(kind: str, id: str, count: int):
        return StreamingResponse(globals()[kind](id, count))

    listener = socket.create_server(("127.0.0.1", 0))
    say("listening", port=listener.getsockname()[1])
    uvicorn.Server(uvicorn.Config(app, loop=os.environ["LOOP"], log_level="error")).run([listener])
"""
LAST_CHUNK = b"\r\n0\r\n\r\n"


def ask(port, path):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", port))
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n".encode())
    return client


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("kind", ["async_chunks", "sync_chunks"])
def test_a_reader_that_stops_is_cut_off_and_starves_nobody(stack, stage, kind, loop):
    agent = stage(SERVER, LOOP=loop)
    port = agent.wait("listening")["port"]
    with ask(port, f"/{kind}/s/{10**9}") as client:
        aborted = stack.alerts.wait("session_aborted")
        assert aborted["stuckAt"] == agent.place(f"# {kind} is parked", kind)
        later = httpx.get(f"http://127.0.0.1:{port}/{kind}/next/2", trust_env=False)
        assert len(later.content) == 2 * 16384
        assert not client.makefile("rb").read().endswith(LAST_CHUNK)
    assert stack.alerts.types() == ["deadlock_detected", "session_aborted"]


@pytest.mark.parametrize("kind", ["async_chunks", "sync_chunks"])
def test_a_slow_reader_that_still_reads_is_healthy(stack, stage, kind):
    port = stage(SERVER, LOOP="asyncio").wait("listening")["port"]
    with ask(port, f"/{kind}/s/600") as client:
        # Far too slowly to empty the buffers, so the generator stays parked all this time.
        for _ in range(60):
            assert client.recv(4096)
            time.sleep(0.05)
        assert client.makefile("rb").read().endswith(LAST_CHUNK)
    assert stack.alerts.events == []


def test_a_generator_s_tool_is_named_and_freed(stack, stage):
    agent = stage("""
        pair = socket.socketpair()

        def tool():
            try:
                pair[0].recv(1)  # hangs
            finally:
                say("freed")

        async def events():
            async with wd.session("s", idle=1):
                yield "first"
                waits = asyncio.to_thread(tool), asyncio.Queue().get()
                await asyncio.wait(map(asyncio.create_task, waits), return_when="FIRST_COMPLETED")

        async def main():
            try:
                async for _ in events():
                    pass
            except SessionAborted as e:
                say("aborted", id="s", reason=e.reason)
            await asyncio.to_thread(input)

        asyncio.run(main())
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "tool")
    assert agent.said("freed") and stack.alerts.wait("session_aborted")["leftRunning"] == []
