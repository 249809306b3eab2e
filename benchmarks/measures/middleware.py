"""What the middleware adds to a request, around an app that only answers."""

import asyncio
import time

from agents_sdk import asgi, wsgi
from benchmarks.stack import running_stack
from benchmarks.worker import watched

_BATCH = 2_000
_OPTIONS = {"idle": 60, "exclude": ["/health"], "routes": {"/polls/{id}": 600}}
_HEADERS = {
    "host": "localhost",
    "user-agent": "curl/8",
    "accept": "*/*",
    "accept-encoding": "gzip",
    "x-forwarded-for": "127.0.0.1",
    "x-request-id": "3f2c8a1e-5b7d-4c09-9e61-0a4d7b2f8c35",
}
_SCOPE = {
    "type": "http",
    "method": "GET",
    "path": "/chats/7",
    "root_path": "",
    "headers": [(name.encode(), value.encode()) for name, value in _HEADERS.items()],
}
_ENVIRON = {
    "REQUEST_METHOD": "GET",
    "PATH_INFO": "/chats/7",
    "SERVER_PROTOCOL": "HTTP/1.1",
    **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in _HEADERS.items()},
}


def measure(options):
    with running_stack() as stack:
        return stack.call(time_requests, rounds=options.pick(30, 1))


async def _asgi_app(scope, receive, send):
    headers = [(b"content-type", b"text/plain"), (b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"ok"})


def _wsgi_app(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain"), ("Content-Length", "2")])
    yield b"ok"  # Flask and Django return iterables too, which cost more to watch than a list.


async def _ask_asgi(app):
    async def send(message):
        pass

    for _ in range(_BATCH):
        await app(dict(_SCOPE), None, send)


def _ask_wsgi(app):
    for _ in range(_BATCH):
        body = app(dict(_ENVIRON), lambda status, headers: None)
        for _chunk in body:
            pass
        body.close()


def time_requests(rounds):
    """Each batch's mean includes the garbage collector's share, and the best batch counts."""
    watchdog, loop = watched("requests"), asyncio.new_event_loop()
    asgi_app = asgi.WatchdogMiddleware(_asgi_app, watchdog, **_OPTIONS)
    wsgi_app = wsgi.WatchdogMiddleware(_wsgi_app, watchdog, **_OPTIONS)
    batches = {
        "asgi": lambda: loop.run_until_complete(_ask_asgi(asgi_app)),
        "asgi_bare": lambda: loop.run_until_complete(_ask_asgi(_asgi_app)),
        "wsgi": lambda: _ask_wsgi(wsgi_app),
        "wsgi_bare": lambda: _ask_wsgi(_wsgi_app),
    }
    taken = {name: [] for name in batches}
    for _ in range(rounds):
        for name, batch in batches.items():
            began = time.thread_time()
            batch()
            taken[name].append((time.thread_time() - began) / _BATCH)
    return {name: min(taken[name]) - min(taken[f"{name}_bare"]) for name in ("asgi", "wsgi")}
