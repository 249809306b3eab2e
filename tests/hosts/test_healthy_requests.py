"""What goes on around a request and must be left alone, under a real keeper in this process."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import BackgroundTasks, FastAPI, WebSocket
from fastapi.responses import Response
from fastapi.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from agents_sdk import SessionAborted, asgi, current_session, wsgi
from agents_sdk.testing import watchdog  # noqa: F401
from support.waiting import PATIENCE

IDLE = 0.5


@pytest.fixture
def wd(watchdog):  # noqa: F811
    return watchdog


def quiet():
    time.sleep(3 * IDLE)


def test_sessions_and_jobs_after_the_response_have_the_background_limit(wd):
    app, started, done = FastAPI(), [], threading.Semaphore(0)
    app.add_middleware(asgi.WatchdogMiddleware, watchdog=wd, idle=IDLE)

    def in_session():
        with wd.session("later"):
            quiet()
        done.release()

    async def opened_before():
        async with wd.session("earlier") as session, session.step("think"):
            await asyncio.sleep(3 * IDLE)
        done.release()

    @app.get("/task")
    async def task():
        started.append(asyncio.create_task(opened_before()))
        await asyncio.sleep(0)

    app.get("/job")(lambda: pool.submit(lambda: (quiet(), done.release())) and None)

    @app.get("/background")
    def background(tasks: BackgroundTasks):
        tasks.add_task(in_session)

    def listing(environ, start_response):
        pool.submit(lambda: (quiet(), done.release()))
        return []

    with ThreadPoolExecutor() as pool, TestClient(app) as client:
        wsgi.WatchdogMiddleware(listing, wd, idle=IDLE)({}, None)
        for path in ("/task", "/job", "/background"):
            assert client.get(path).status_code == 200
        assert all(done.acquire(timeout=PATIENCE) for _ in range(4))
    assert wd.events() == []


def test_a_background_session_keeps_a_limit_of_its_own(wd):
    async def app(scope, receive, send):
        async with wd.session(idle=IDLE):
            await Response()(scope, receive, send)
            await asyncio.Event().wait()

    with pytest.raises(SessionAborted, match="no_progress"):
        TestClient(asgi.WatchdogMiddleware(app, wd, idle=60)).get("/")


def test_a_websockets_user_may_ask_the_same_again_but_one_turn_may_not_loop(wd):
    app = FastAPI()
    app.add_middleware(asgi.WatchdogMiddleware, watchdog=wd, max_repeats=3)

    @app.websocket("/")
    async def chat(socket: WebSocket):
        await socket.accept()
        async for message in socket.iter_text():
            current_session().record("status", result="pending")
            while message == "loop":
                current_session().record("status", result="pending")
                await asyncio.sleep(0.01)
            await socket.send_text("pending")

    with TestClient(app).websocket_connect("/") as socket:
        for _ in range(6):
            socket.send_text("status?")
            assert socket.receive_text() == "pending"
        assert wd.events() == []
        socket.send_text("loop")
        with pytest.raises(WebSocketDisconnect) as closed:
            socket.receive_text()
    assert "repetition" in closed.value.reason


def test_a_websocket_under_wsgi_may_wait_for_its_user_but_its_steps_are_watched(wd):
    def app(environ, start_response):
        quiet()
        with current_session().step("answer"):
            time.sleep(PATIENCE)

    watched = wsgi.WatchdogMiddleware(app, wd, idle=IDLE, timeout=IDLE)
    watched({"HTTP_UPGRADE": "WebSocket"}, lambda *_: None)
    (event,) = wd.events("session_aborted")
    assert (event.reason, event.stagnant_step) == ("no_progress", "answer")


@pytest.mark.parametrize("path", ["/step", "/session"])
def test_around_a_whole_fastapi_app_an_unhandled_abort_is_a_504_too(wd, path):
    app = FastAPI()

    @app.get("/step")
    def step():
        with current_session().step("charge"):
            pass

    @app.get("/session")
    def session():
        with wd.session(recover=0):
            step()

    wd.abort_at("charge")
    response = TestClient(asgi.WatchdogMiddleware(app, wd, recover=1)).get(path)
    assert response.status_code == 504
    assert response.json()["incident"] in {each.incident_id for each in wd.events()}


def test_the_apps_own_answer_to_an_inner_abort_stands(wd):
    app = FastAPI(exception_handlers={SessionAborted: lambda *_: Response("sorry", 500)})

    @app.get("/")
    def session():
        with wd.session() as inner, inner.step("charge"):
            pass

    wd.abort_at("charge")
    response = TestClient(asgi.WatchdogMiddleware(app, wd)).get("/")
    assert (response.status_code, response.text) == (500, "sorry")
