"""A streaming chat service: FastAPI, server-sent events, and LangGraph with a checkpointer.

    pip install fastapi uvicorn langchain langchain-openai
    OPENAI_API_KEY=... uvicorn --app-dir examples streaming_chat:app
    curl -N 'localhost:8000/chats/first?message=hello'

Nothing here sets a timeout or cleans up after a hang. The middleware gives each turn a session
with its chat's id. A turn that hangs is aborted, and its stream breaks off.
"""

import asyncio
import json
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing

import httpx
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from agents_sdk import Watchdog
from agents_sdk.asgi import WatchdogMiddleware

IDLE = float(os.environ.get("CHAT_IDLE", 30))
STOCK_URL = os.environ.get("CHAT_STOCK_URL", "http://127.0.0.1:8001")
REPORT_COMMAND = os.environ.get("CHAT_REPORT_COMMAND", "df -h | sort")

wd = Watchdog(service="chat")
wd.instrument()
app = FastAPI()
app.add_middleware(
    WatchdogMiddleware, watchdog=wd, idle=IDLE, id=lambda scope: scope["path"].rpartition("/")[2]
)


def calculate(sql: str) -> str:
    """Runs a query on an empty SQLite database."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        return str(database.execute(sql).fetchmany(20))


def check_stock(item: str) -> str:
    """Asks the warehouse how many of an item it has."""
    return httpx.get(STOCK_URL, params={"item": item}, timeout=None).text


async def make_report() -> str:
    """Makes the daily report."""
    child = await asyncio.create_subprocess_shell(REPORT_COMMAND, stdout=asyncio.subprocess.PIPE)
    output, _ = await child.communicate()
    return output.decode()


agent = create_agent(
    ChatOpenAI(model=os.environ.get("CHAT_MODEL", "gpt-4.1-mini")),
    [calculate, check_stock, make_report],
    checkpointer=InMemorySaver(),
)


def event(name: str, data: object) -> str:
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


async def turn(chat: str, message: str) -> AsyncIterator[str]:
    config: RunnableConfig = {"configurable": {"thread_id": chat}}
    question = {"messages": [("user", message)]}
    async for chunk, _ in agent.astream(question, config, stream_mode="messages"):
        if isinstance(chunk, AIMessageChunk) and chunk.text:
            yield event("token", chunk.text)
    yield event("done", None)


@app.get("/chats/{chat}")
async def send(chat: str, message: str) -> StreamingResponse:
    return StreamingResponse(turn(chat, message), media_type="text/event-stream")
