import asyncio
import math
import os

import work
from fastapi import APIRouter, BackgroundTasks, FastAPI, Request, WebSocket
from fastapi.responses import FileResponse, StreamingResponse

from agents_sdk import Watchdog, current_session
from agents_sdk.asgi import WatchdogMiddleware

wd = Watchdog(service="web", abort_grace=20)
app, api, mounted = FastAPI(), APIRouter(), FastAPI()
slot = asyncio.Semaphore(1)


async def pass_on(request, call_next):
    return await call_next(request)


if os.environ.get("LAYERS"):
    app.middleware("http")(pass_on)
app.add_middleware(
    WatchdogMiddleware,
    watchdog=wd,
    idle=work.IDLE,
    exclude=["/health"],
    routes={
        "/polls/{id}": math.inf,
        "/recovers/*": {"recover": 1},
        "/turns": {"timeout": work.IDLE, "idle": 60},
    },
    background=3 * work.IDLE,
    labels={"team": "a"},
)
if os.environ.get("LAYERS"):
    app.middleware("http")(pass_on)


@app.get("/health")
@app.get("/id")
def whose():
    return {"id": current_session().id}


@api.get("/blocks/{name}")
@mounted.get("/blocks/{name}")
def blocks(name: str):
    work.block()


@app.get("/polls/{id}")
def poll(id: str):
    work.after_the_response()


@app.get("/streams/{name}")
def stream(name: str, gzip: bool = False):
    chunks, headers = work.stream(name, gzip)
    return StreamingResponse(chunks, media_type=work.EVENTS, headers=headers)


@app.get("/recovers/{name}")
def recovers(name: str):
    return getattr(work, name)()


@app.get("/file")
def file():
    return FileResponse(os.environ["FILE"])


@app.post("/upload")
async def upload(request: Request):
    return {"size": len(await request.body())}


@app.get("/background/{name}")
def background(name: str, tasks: BackgroundTasks):
    tasks.add_task(getattr(work, name))


@app.get("/slot/{count}")
async def holds_the_slot(count: int):
    async def chunks():
        async with slot:
            for _ in range(count):
                yield work.BIG[:65536]

    return StreamingResponse(chunks())


@app.get("/inner")
async def inner():
    async with wd.session("inner", idle=0.5):
        await asyncio.Event().wait()


@app.websocket("/socket")
@app.websocket("/turns")
async def talk(socket: WebSocket):
    if "undecided" in socket.query_params:
        await asyncio.Event().wait()
    await socket.accept()
    async for text in socket.iter_text():
        if text == "hang":
            await asyncio.to_thread(work.block)
        await socket.send_text(text)


app.include_router(api, prefix="/api")
app.mount("/mounted", mounted)
