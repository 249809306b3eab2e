"""A rolling deploy of real servers, each with a request or job that outlasts it."""

import os
import signal
import socket
import sys
from contextlib import suppress

import pytest

from support.servers import Process, free_port, is_listening
from support.waiting import PATIENCE, wait_for

APP = """
import asyncio, os, time
from agents_sdk import Watchdog

wd = Watchdog(lease=3)

async def asgi(scope, receive, send):
    if scope["type"] == "http":
        async with wd.session("request"):
            await asyncio.sleep(600)

def wsgi(environ, start_response):
    with wd.session("request"):
        time.sleep(600)
"""
TASKS = """
import os, time
from celery import Celery
from agents_sdk import Watchdog

wd, app = Watchdog(lease=3), Celery(broker=os.environ["SESSION_WATCHDOG_REDIS_URL"])

@app.task(name="job")
def job():
    with wd.session("request"):
        time.sleep(600)

job.delay()
"""
GUNICORN = "gunicorn --bind 127.0.0.1:{port} --graceful-timeout 2 --no-control-socket"


def serve(stack, source, command, env=None):
    server = stack.enter_context(Process(stack.folder / "server", "server"))
    (server.folder / "app.py").write_text(source)
    command = [sys.executable, "-m", *command.split()]
    server.spawn(command, stack.env | (env or {}), cwd=server.folder, start_new_session=True)

    @stack.callback
    def end_workers():
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)

    return server


def stop_while_busy(stack, server):
    wait_for(stack.live_sessions, lambda: server.log, 2 * PATIENCE)
    server.popen.terminate()
    status = server.popen.wait(2 * PATIENCE)
    stack.alerts.wait("session_stopped", reason="process_stopped", sessionId="request")
    wait_for(lambda: not stack.live_sessions())
    stack.watched_for(0.3)
    assert stack.alerts.types() == ["session_stopped"]
    return status


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("uvicorn app:asgi --port {port} --timeout-graceful-shutdown 1 --loop asyncio", -15),
        ("uvicorn app:asgi --port {port} --timeout-graceful-shutdown 1 --workers 2", 0),
        (f"{GUNICORN} app:wsgi", 0),
        (f"{GUNICORN} app:wsgi --threads 2 --preload", 0),
        (f"{GUNICORN} app:wsgi --worker-class gevent", 0),
        (f"{GUNICORN} app:asgi --worker-class uvicorn.workers.UvicornWorker", 0),
    ],
)
def test_a_web_server_that_stops_in_a_request_pages_nobody(stack, command, status):
    port = free_port()
    server = serve(stack, APP, command.format(port=port))
    wait_for(lambda: is_listening(port), lambda: server.log, 2 * PATIENCE)
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        assert stop_while_busy(stack, server) == status


def test_a_celery_worker_that_stops_in_a_task_pages_nobody(private_stack):
    private_stack.start_daemon()
    command = "celery --app app worker --concurrency 1 --without-mingle --without-gossip"
    server = serve(private_stack, TASKS, command, {"REMAP_SIGTERM": "SIGQUIT"})
    assert stop_while_busy(private_stack, server) == 0
