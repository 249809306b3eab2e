"""A web service with one session a request. A request that hangs gets a 504, and no other suffers.

uvicorn --app-dir examples fastapi_service:app
curl 'localhost:8000/answer?question=hello'
curl 'localhost:8000/answer?question=hang'
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from agents_sdk import SessionAborted, Watchdog


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Watchdog]]:
    with Watchdog(service="answers") as wd:
        yield {"wd": wd}


app = FastAPI(lifespan=lifespan)


async def stream_from_model(question: str) -> AsyncIterator[str]:
    """Stands in for a model's client. Asked to hang, it goes silent in mid-stream."""
    for word in ("You", "asked:", question):
        await asyncio.sleep(3600 if word == "hang" else 0.05)
        yield word


@app.get("/answer")
async def answer(question: str, request: Request) -> dict[str, str]:
    words = []
    async with request.state.wd.session(timeout=120, labels={"route": "answer"}) as s:
        with s.step("call_model", idle=2):
            async for word in stream_from_model(question):
                s.touch()
                words.append(word)
    return {"answer": " ".join(words)}


@app.exception_handler(SessionAborted)
async def aborted(request: Request, error: SessionAborted) -> JSONResponse:
    return JSONResponse({"reason": error.reason, "incident": error.incident_id}, status_code=504)


@app.get("/health")
async def health(request: Request) -> dict[str, bool]:
    return {"watched": request.state.wd.health().watched}
