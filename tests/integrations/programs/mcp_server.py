"""A real MCP server: on stdio when it is run, and on HTTP inside `serving()`."""

import asyncio
import socket
import sys
import time
from contextlib import asynccontextmanager
from typing import Annotated

import uvicorn
from mcp import Client, StdioServerParameters, stdio_client
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("test", log_level="CRITICAL")
cancelled = []
_listener = socket.create_server(("127.0.0.1", 0))
URL = f"http://127.0.0.1:{_listener.getsockname()[1]}/mcp"


@server.tool()
async def remote_hang(query: str) -> str:
    try:
        await asyncio.Event().wait()
    finally:
        cancelled.append(query)


@server.tool()
def remote_hang_sync(query: str) -> str:
    time.sleep(8)
    return "too late"


@server.tool()
async def remote_pings(query: str, ctx: Context) -> str:
    while True:
        await ctx.report_progress(1, message="still here")
        await asyncio.sleep(0.2)


@server.tool()
async def remote_slow(query: str, ctx: Context) -> str:
    for done in range(25):
        await ctx.report_progress(done, 25)
        await asyncio.sleep(0.2)
    return "done"


@server.tool()
def remote_lookup(query: str) -> str:
    return "done"


@server.tool()
async def token(ctx: Context) -> str:
    await ctx.report_progress(1)
    return str((ctx.request_context.meta or {}).get("progress_token"))


class Answer(BaseModel):
    text: str


def ask_person() -> Elicit[Answer]:
    return Elicit("May I?", Answer)


@server.tool()
def remote_approve(query: str, answer: Annotated[Answer, Resolve(ask_person)]) -> str:
    return answer.text


@server.tool()
def was_cancelled(query: str) -> bool:
    return query in cancelled


@server.resource("test://silent")
async def silent() -> str:
    await asyncio.Event().wait()


def on_stdio():
    return stdio_client(StdioServerParameters(command=sys.executable, args=[__file__]))


@asynccontextmanager
async def serving():
    config = uvicorn.Config(
        server.streamable_http_app(), log_level="critical", timeout_graceful_shutdown=1
    )
    http = uvicorn.Server(config)
    task = asyncio.create_task(http.serve([_listener]))
    async with Client(URL) as client:
        await client.call_tool("remote_lookup", {"query": "warm"})
    yield
    http.should_exit = True
    await task


if __name__ == "__main__":
    server.run()
