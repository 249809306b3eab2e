"""The MCP client, on connections that all sessions share: stdio and HTTP, old protocol and new."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import mcp_server
from harness import IS_RECOVERY, LONG, add, run_all, wd
from mcp import Client, types

wd.instrument("mcp")
TOOLS = "hang", "hang_sync", "pings", "slow", "lookup", "approve"


async def person(context, params):
    await asyncio.sleep(LONG)
    return types.ElicitResult(action="accept", content={"text": "done"})


async def call(client, tool, prompt):
    return (await client.call_tool(f"remote_{tool}", {"query": prompt})).content[0].text


async def loop(client, prompt):
    while True:
        await call(client, "lookup", prompt)
        await asyncio.sleep(0.1)


async def read(client, prompt):
    await client.read_resource("test://silent")


async def own_callback(client, prompt):
    heard = []

    async def hear(progress, total, message):
        heard.append(progress)

    await client.session.call_tool("remote_slow", {"query": ""}, None, hear)
    return len(heard)


async def own_connection(prompt):
    async with Client(mcp_server.URL) as client:
        await call(client, "hang", prompt)


def blocking(tool, prompt):
    """MCP has no sync client, so sync code runs a loop."""

    async def connect_and_call():
        async with Client(mcp_server.URL, elicitation_callback=person) as client:
            return await call(client, tool, prompt)

    return asyncio.run(connect_and_call())


async def main():
    ways = {
        "stdio": (mcp_server.on_stdio(), "auto"),
        "http": (mcp_server.URL, "auto"),
        "legacy": (mcp_server.URL, "legacy"),
    }
    async with mcp_server.serving(), AsyncExitStack() as stack:
        clients = {}
        for name, (server, mode) in ways.items():
            connect = partial(Client, server, mode=mode, elicitation_callback=person)
            client = clients[name] = await stack.enter_async_context(connect())
            await call(client, "lookup", "warm")
            # The old protocol cannot say which call asks, and would excuse the hung ones too.
            asking = await stack.enter_async_context(connect()) if mode == "legacy" else client
            for tool in TOOLS:
                add(f"{name}.{tool}", partial(call, asking if tool == "approve" else client, tool))
            add(f"{name}.loop", partial(loop, client), max_repeats=5)
            add(f"{name}.recover_hang", partial(call, client, "hang"), recover=1)
            add(f"{name}.read", partial(read, client))
            add(f"{name}.own_callback", partial(own_callback, client))
        add("own_connection", own_connection)
        for tool in TOOLS:
            add(f"sync.{tool}", partial(blocking, tool))

        async def facts():
            hung = "recover_hang" if IS_RECOVERY else "hang"
            asked = {
                name: await client.call_tool(
                    "was_cancelled", {"query": f"private-prompt play:plain:mcp.{name}.{hung}"}
                )
                for name, client in clients.items()
            }
            return {"cancelled": {name: each.content[0].text for name, each in asked.items()}}

        await run_all(facts)


asyncio.run(main())
