"""A session for each request and WebSocket of an ASGI app, such as FastAPI's or Django's."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import suppress
from typing import Any

from agents_sdk._errors import SessionAborted
from agents_sdk._hosts.templates import ByName
from agents_sdk._hosts.web.bodies import Body
from agents_sdk._hosts.web.exchange import Exchange, gateway_timeout
from agents_sdk._hosts.web.frameworks import abort_behind_500
from agents_sdk._hosts.web.requests import ID_HEADER, IdSource, Requests
from agents_sdk._hosts.web.routes import RequestLabels, asgi_route
from agents_sdk._watchdog import Watchdog

__all__ = ["WatchdogMiddleware"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]

_LAST_WORD_SECONDS = 5.0
_INTERNAL_ERROR = 1011


class WatchdogMiddleware:
    """Gives each request and WebSocket a session, and answers an aborted request with a 504.

    `options` are those of `Watchdog.session`. `id` is a header's name, or a function of the scope.
    By route, `routes` gives another idle limit or a dict of other options, and `exclude` leaves
    requests unwatched. `background` is the idle limit for what runs after the response.
    """

    def __init__(
        self,
        app: Callable[[Any, Any, Any], Awaitable[None]],
        watchdog: Watchdog,
        *,
        id: IdSource = ID_HEADER,
        routes: ByName | None = None,
        exclude: Iterable[str] = (),
        background: float | None = None,
        **options: Any,
    ) -> None:
        self.app = app
        self._requests = requests = Requests(watchdog, id, routes, exclude, background, options)
        self._header = requests.header and requests.header.encode()

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        exchange = self._exchange(scope)
        if exchange is None:
            await self.app(scope, receive, send)
            return
        exchange.server_receive, exchange.server_send = receive, send
        exchange.is_multiplexed = scope.get("http_version", "1.1") not in ("1.1", "1.0")
        try:
            async with exchange.session:
                exchange.enter()
                try:
                    await self.app(scope, exchange.receive, exchange.send)
                    if exchange.unhandled is not None:
                        raise exchange.unhandled
                finally:
                    exchange.leave()
                    if exchange.generators and exchange.run.stop is not None:
                        await exchange.close_generators()
        except SessionAborted as error:
            # After a whole response, an error would make the server close a healthy connection.
            is_told = exchange.run.stop is not None
            if not exchange.is_served:
                is_told = await exchange.tell_of(error, scope)
            if not is_told:
                raise

    def _exchange(self, scope: _Message) -> "_Http | None":
        if (kind := _KINDS.get(scope["type"])) is None:
            return None
        requests, path, root = self._requests, scope.get("path", ""), scope.get("root_path", "")
        if root and path.startswith(f"{root}/"):
            path = path[len(root) :]
        if (template := requests.templates.get(path)) is None:
            return None
        header = None
        # Any other iterable might be used up by reading it.
        if isinstance(headers := scope.get("headers"), (list, tuple)):
            wanted = self._header
            for name, value in headers:
                if name == wanted:
                    header = value.decode("latin-1")
                    break
        method = scope.get("method", "WEBSOCKET")
        labels = RequestLabels(template.labels, method, path, asgi_route, scope, root)
        request = requests.request(template, labels, header, scope)
        return kind(request, labels, template.package, requests.background)


class _Http(Exchange):
    server_receive: _Receive
    server_send: _Send
    _headers: Any = ()
    _body: Body | None = None
    _has_trailers = False

    async def receive(self) -> _Message:
        message = await self.server_receive()
        if message.get("body"):
            self.progress()
        return message

    async def send(self, message: _Message) -> None:
        run = self.run
        if (run.stop is not None or self.unhandled is not None) and self.is_aborted:
            await asyncio.sleep(0)  # Or an app that sends in a loop would block the event loop.
            return
        if message["type"] == "http.response.start":
            if message.get("status") == 500 and (abort := abort_behind_500()):
                self.unhandled = abort
                return
            self._start(message)
            await self.server_send(message)
            return
        is_last = self._note(message)
        sender, since = asyncio.current_task(run.block.loop) or run.block.task, run.clock()
        self.senders[sender] = None  # type: ignore[index]
        try:
            await self.server_send(message)
        finally:
            self.credit(since)
            self.senders.pop(sender, None)  # type: ignore[arg-type]
        if is_last:
            self.finish()

    def _start(self, message: _Message) -> None:
        self.progress()
        self.has_begun, self._has_trailers = True, message.get("trailers", False)
        if isinstance(headers := message.get("headers"), (list, tuple)):
            self._headers = headers

    def _note(self, message: _Message) -> bool:
        """Returns whether the message ends the response."""
        kind = message["type"]
        is_body = kind in ("http.response.body", "http.response.zerocopysend")
        if is_body and message.get("more_body"):
            body = self._body = self._body or Body(self._headers)
            if "file" in message or body.is_progress(message.get("body", b"")):
                self.progress()
            return False
        self.progress()
        if kind == "http.response.trailers":
            return not message.get("more_trailers")
        return (is_body or kind == "http.response.pathsend") and not self._has_trailers

    async def close_generators(self) -> None:
        """A response's generator, left at a `yield`, would hold its locks until it is collected."""
        for task, generator in self.generators:
            if task.done() or task is self.run.block.task:
                with suppress(Exception):  # Its clean-up has failed, or it is running elsewhere.
                    if inspect.isasyncgen(generator):
                        await generator.aclose()
                    else:
                        generator.close()

    async def tell_of(self, error: SessionAborted, scope: _Message) -> bool:
        """Returns whether the client now knows. If not, the server must break the connection."""
        if not self.has_begun:
            await self._say(*_refusal("http.response", error))
            return True
        # Starlette's `BaseHTTPMiddleware` ends a response cleanly when the app inside it raises.
        # It fails on a message that it does not know, as servers do.
        await self._say({"type": "http.response.aborted", "incident": error.incident_id})
        return False

    async def _say(self, *messages: _Message) -> None:
        with suppress(Exception):  # The client may be gone, or may have stopped reading.
            async with asyncio.timeout(_LAST_WORD_SECONDS):
                for message in messages:
                    await self.server_send(message)


class _WebSocket(_Http):
    _is_accepted = False

    async def receive(self) -> _Message:
        """The session's `timeout` and `max_repeats` are for each of the user's turns."""
        run = self.run
        root = run.root
        with self.session.waiting("the WebSocket's next message", timeout=math.inf):
            root.timeout = math.inf
            try:
                message = await self.server_receive()
                if len(run.scopes) == 1:  # Or else it has come amid work, as a heartbeat does.
                    run.limits.start_turn()
                return message
            finally:
                if not self.is_served and run.options.timeout != math.inf:
                    root.timeout = run.clock() - root.began + run.options.timeout
                    run.mark_urgent()

    def _note(self, message: _Message) -> bool:
        self.progress()
        kind = message["type"]
        self.has_begun = True
        self._is_accepted |= kind == "websocket.accept"
        is_denied = kind == "websocket.http.response.body" and not message.get("more_body")
        return is_denied or kind == "websocket.close"

    async def tell_of(self, error: SessionAborted, scope: _Message) -> bool:
        if self.has_begun and not self._is_accepted:
            return False
        if not self.has_begun and "websocket.http.response" in (scope.get("extensions") or ()):
            await self._say(*_refusal("websocket.http.response", error))
        else:
            reason = f"aborted for {error.reason}, incident {error.incident_id}"
            await self._say({"type": "websocket.close", "code": _INTERNAL_ERROR, "reason": reason})
        return True


_KINDS = {"http": _Http, "websocket": _WebSocket}


def _refusal(prefix: str, error: SessionAborted) -> tuple[_Message, _Message]:
    headers, body = gateway_timeout(error)
    headers.append(("content-length", str(len(body))))
    encoded = [(name.encode(), value.encode()) for name, value in headers]
    start = {"type": f"{prefix}.start", "status": 504, "headers": encoded}
    return start, {"type": f"{prefix}.body", "body": body}
