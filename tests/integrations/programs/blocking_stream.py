"""Starlette fetches each item of a `def` generator in a pool's thread, in a new context."""

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from agents_sdk import Watchdog

wd, app = Watchdog(), FastAPI()
wd.instrument()
graph = create_agent(ChatOpenAI(model="test-model"))


def tokens(message, idle):
    with wd.session(idle=idle):
        yield "hello "
        for chunk, _ in graph.stream({"messages": [("user", message)]}, stream_mode="messages"):
            yield chunk.text


@app.get("/{message}/{idle}")
def stream(message: str, idle: float):
    return StreamingResponse(tokens(message, idle))
