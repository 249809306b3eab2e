"""A FastAPI service with a LangGraph session for each request."""

import socket

import harness
import uvicorn
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from agents_sdk import SessionAborted

wd = harness.wd
wd.instrument()
model = ChatOpenAI(model="test-model", streaming=True, stream_usage=True)
graph = create_agent(model, [harness.hang_async, harness.hang_sync, harness.lookup])
app = FastAPI()


@app.get("/{play}/{id}")
async def answer(play: str, id: str, idle: float):
    try:
        async with wd.session(id, idle=idle):
            state = await graph.ainvoke({"messages": [("user", f"play:{play}:{id}")]})
    except SessionAborted as error:
        return {"aborted": error.reason, "step": error.step}
    return {"answer": state["messages"][-1].text}


@app.get("/health")
async def health():
    return wd.health()


listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
harness.say("listening", port=listener.getsockname()[1])
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
