"""A web service with one session a request. A request that hangs gets a 504, and no other suffers.

uvicorn --app-dir examples fastapi_service:app
curl 'localhost:8000/answer?question=hello'
curl 'localhost:8000/answer?question=hang'
"""

import asyncio
from collections.abc import AsyncIterator

from fastapi import FastAPI

from agents_sdk import Watchdog, current_session
from agents_sdk.asgi import WatchdogMiddleware

wd = Watchdog(service="answers")
app = FastAPI()
app.add_middleware(WatchdogMiddleware, watchdog=wd, idle=2, timeout=120, exclude=["/health"])


async def stream_from_model(question: str) -> AsyncIterator[str]:
    """Stands in for a model's client. Asked to hang, it goes silent in mid-stream."""
    for word in ("You", "asked:", question):
        await asyncio.sleep(3600 if word == "hang" else 0.05)
        yield word


@app.get("/answer")
async def answer(question: str) -> dict[str, str]:
    words = []
    async for word in stream_from_model(question):
        current_session().touch()
        words.append(word)
    return {"answer": " ".join(words)}


@app.get("/health")
async def health() -> dict[str, bool]:
    return {"watched": wd.health().watched}
