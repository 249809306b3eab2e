"""A server that stops answering."""

import pytest

from support.outcomes import assert_freed

ASYNC_READER = """
    import httpx
    client = httpx.AsyncClient(timeout=None, trust_env=False)

    async def read(s):
        async with client.stream("GET", os.environ["URL"]) as response:
            async for line in response.aiter_lines():  # hangs
                if line.removeprefix("data:").strip() and not line.startswith(":"):
                    s.touch()

    asyncio.run(awatched("s", read, idle=1))
    input()
"""


def test_silent_stream(stack, stage, serve):
    server = serve()
    agent = stage(ASYNC_READER, URL=f"http://127.0.0.1:{server.port}")
    assert_freed(stack, agent, "no_progress", "# hangs", "read")
    server.wait_for_disconnect()


@pytest.mark.parametrize("filler", [b": ping\n\n", b"data: \n\n"], ids=["comments", "empty-deltas"])
def test_pings_only(stack, stage, serve, filler):
    server = serve(filler=filler)
    agent = stage(ASYNC_READER, URL=f"http://127.0.0.1:{server.port}")
    assert_freed(stack, agent, "no_progress")
    server.wait_for_disconnect()


BLOCKING_READERS = {
    "urllib": "request.build_opener(request.ProxyHandler({}), https).open(URL).read()",
    "httpx": "client.get(URL)",
    "httpx-with-timeout": "client.get(URL, timeout=600)",
}


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("reader", BLOCKING_READERS)
def test_silent_stream_in_a_worker_thread(stack, stage, serve, tls, scheme, reader):
    server = serve(tls=tls[0] if scheme == "https" else None)
    agent = stage(
        f"""
        import httpx, ssl
        from urllib import request
        URL, trust = os.environ["URL"], ssl.create_default_context(cafile=os.environ["CA"])
        https = request.HTTPSHandler(context=trust)
        client = httpx.Client(timeout=None, verify=trust, trust_env=False)

        def read(s):
            {BLOCKING_READERS[reader]}  # hangs
            say("went on with half an answer")

        in_thread("s", read, idle=1).join()
        input()
        """,
        URL=f"{scheme}://127.0.0.1:{server.port}",
        CA=tls[1],
    )
    assert_freed(stack, agent, "no_progress", "# hangs", "read")
    server.wait_for_disconnect()
    assert not agent.said("went on with half an answer")


def test_stale_connection(stack, stage, serve):
    server = serve(first=b"")
    agent = stage(
        """
        async def ask(s):
            reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["PORT"]))
            s.own(writer.get_extra_info("socket"))
            with s.step("request", timeout=0.4):
                writer.write(b"GET / HTTP/1.1\\r\\n\\r\\n")
                await reader.readline()  # hangs

        async def main():
            await awatched("s", ask, idle=60)
            await forever()

        asyncio.run(main())
        """,
        PORT=server.port,
    )
    verdict = assert_freed(stack, agent, "step_timeout", "# hangs", "ask")
    assert verdict["stagnantStep"] == "request"
    server.wait_for_disconnect()


def test_a_hung_tool_is_found_while_its_sibling_streams(stack, stage):
    agent = stage("""
        async def streams(s):
            with s.step("model"):
                while True:
                    s.touch()
                    await asyncio.sleep(0.01)

        async def tool(s):
            with s.step("tool"):
                await forever()  # hangs

        asyncio.run(awatched("s", lambda s: asyncio.gather(streams(s), tool(s))))
    """)
    assert assert_freed(stack, agent, "no_progress", "# hangs", "tool")["stagnantStep"] == "tool"
