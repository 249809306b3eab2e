"""A session for each request of a WSGI app, such as Flask's or Django's."""

import os
import socket
import stat
import struct
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any

from agents_sdk._errors import Abort, SessionAborted
from agents_sdk._hosts.templates import ByName
from agents_sdk._hosts.web.bodies import Body
from agents_sdk._hosts.web.exchange import Exchange, gateway_timeout
from agents_sdk._hosts.web.requests import ID_HEADER, IdSource, Requests
from agents_sdk._hosts.web.routes import RequestLabels, wsgi_route
from agents_sdk._hosts.web.uploads import Upload
from agents_sdk._runtime.call_site import invoke
from agents_sdk._watchdog import Watchdog

__all__ = ["WatchdogMiddleware"]

_Environ = dict[str, Any]
_App = Callable[[_Environ, Any], Iterable[bytes]]

_STREAM, _END = object(), object()
_NO_OPTIONS: dict[str, Any] = {}
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class WatchdogMiddleware:
    """Gives each request a session, and answers an aborted request with a 504.

    The arguments are those of `agents_sdk.asgi.WatchdogMiddleware`. A function that is given as
    `id` gets the environ.
    """

    def __init__(
        self,
        app: _App,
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
        self._key = requests.header and f"HTTP_{requests.header.upper().replace('-', '_')}"

    def __call__(self, environ: _Environ, start_response: Any) -> Iterable[bytes]:
        requests, path = self._requests, environ.get("PATH_INFO") or "/"
        if not path.isascii():
            path = path.encode("latin-1", "replace").decode(errors="replace")
        if (template := requests.templates.get(path)) is None:
            return self.app(environ, start_response)
        method, root = environ.get("REQUEST_METHOD", ""), environ.get("SCRIPT_NAME", "")
        labels = RequestLabels(template.labels, method, path, wsgi_route, environ, root)
        header = environ.get(self._key) if self._key else None
        request = requests.request(template, labels, header, environ)
        exchange = _Wsgi(request, labels, template.package, requests.background)
        if "HTTP_UPGRADE" in environ and environ["HTTP_UPGRADE"].lower() == "websocket":
            exchange.is_upgraded, request.timeout = True, None
        steps = exchange.respond(self.app, environ, start_response)
        whole = next(steps)
        return _Stream(exchange, steps) if whole is _STREAM else whole


class _Wsgi(Exchange):
    is_closing = False
    _start_response: Any
    _write: Callable[[bytes], object]
    _headers: Any = None
    _first = b""
    _body: Body | None = None

    def respond(
        self, app: _App, environ: _Environ, start_response: Any
    ) -> Generator[Any, None, None]:
        """Yields the whole response, or else `_STREAM`, each chunk and `_END`.

        The session is in a generator because an abort never lands in the code that reads one, which
        here is the server's.
        """
        self._start_response, is_streaming = start_response, False
        self._watch_connection(environ)
        body: Any = None
        try:
            with self.session:
                self.enter()
                try:
                    body = invoke(app, (environ, self._start), _NO_OPTIONS)
                    if self.unhandled is not None:
                        raise self.unhandled
                    if not (self.is_aborted or _is_whole(body, environ)):
                        is_streaming = True
                        yield from self._stream(body)
                    elif not self.is_aborted and (self.run.owned or self.run.scopes):
                        self.finish()
                finally:
                    try:
                        if is_streaming or self.is_aborted:
                            body, closing = None, body
                            _close(closing)
                    finally:
                        self.leave()
        except SessionAborted as error:
            _close(body)
            if self.is_closing and self.run.stop is not None:
                return
            if (refusal := self._refusal(error)) is None:
                self._break_connection(environ)
                raise
            yield refusal if is_streaming else [refusal]
        except StopIteration:
            # An app that has used the socket itself tells gunicorn so. Our end raises it again.
            if is_streaming:
                raise
        else:
            if not is_streaming:
                yield body

    def _stream(self, body: Iterable[bytes]) -> Iterator[Any]:
        run, item, chunks = self.run, _STREAM, None
        while True:
            # The thread that first called us, since servers keep to one for a response.
            self.senders[run.block.thread], since = None, run.clock()
            try:
                yield item
            except BaseException:  # Nobody reads on: an abort or the collector unwinds us.
                self.is_closing = True
                raise
            finally:
                self.credit(since)
                self.senders.clear()
            if item is _END or self.is_closing:
                self.finish()
                return
            if run.stop is not None:
                self._stop_if_aborted()
            if chunks is None:
                chunks = iter(body), _END
            item = invoke(next, chunks, _NO_OPTIONS)
            self._note(item)

    def _note(self, chunk: Any) -> None:
        if self.run.stop is not None:
            self._stop_if_aborted()
        # The first chunk starts the response. Most have no other, and need not be read.
        if not self.has_begun:
            self._first = chunk
        elif chunk is not _END:
            if self._body is None:
                self._body = Body(self._headers or ())
                self._body.is_progress(self._first)
                self._first = b""
            if not self._body.is_progress(chunk):
                return
        self.progress()
        self.has_begun = True

    def _stop_if_aborted(self) -> None:
        if self.is_aborted:
            raise Abort

    def _start(self, status: str, headers: Any, *more: Any, **named: Any) -> Any:
        if not self.is_aborted:
            self.labels.look()
            self._write = self._start_response(status, headers, *more, **named)
            self._headers = headers
            if self.is_upgraded:
                self.is_upgraded = status.startswith("101")
            self.progress()
        return self._written

    def _written(self, chunk: bytes) -> None:
        self._note(chunk)
        self.senders[self.run.block.thread], since = None, self.run.clock()
        try:
            invoke(self._write, (chunk,), _NO_OPTIONS)
        finally:
            self.credit(since)
            self.senders.clear()

    def _watch_connection(self, environ: _Environ) -> None:
        if environ.get("SERVER_PROTOCOL") in ("HTTP/1.1", "HTTP/1.0"):
            self.socket = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
        else:
            self.is_multiplexed = True
        if environ.get("CONTENT_LENGTH") or "HTTP_TRANSFER_ENCODING" in environ:
            environ["wsgi.input"] = Upload(environ["wsgi.input"], self)

    def _refusal(self, error: SessionAborted) -> bytes | None:
        """Starts a 504 and returns its body, if it is not too late for that."""
        headers, body = gateway_timeout(error)
        status = "504 Gateway Timeout"
        if self.has_begun or self.is_closing:
            return None
        if self._headers is None:
            self._start_response(status, [*headers, ("content-length", str(len(body)))])
            return body
        # gunicorn keeps the headers that it was given first, and these would garble the body.
        if any(name.lower() in ("content-length", "content-encoding") for name, _ in self._headers):
            return None
        self._start_response(status, headers, sys.exc_info())
        return body

    def _break_connection(self, environ: _Environ) -> None:
        """Under HTTP/1.0, which proxies often speak, only a reset differs from a clean end."""
        if self.has_begun and self.socket and environ["SERVER_PROTOCOL"] == "HTTP/1.0":
            with suppress(OSError), socket.socket() as unconnected:
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                # This closes the connection, and leaves the descriptor for the server to close.
                os.dup2(unconnected.fileno(), self.socket.fileno(), inheritable=False)


class _Stream:
    """The response as the server sees it."""

    def __init__(self, exchange: _Wsgi, steps: Generator[Any, None, None]) -> None:
        self._exchange, self._steps, self._has_ended = exchange, steps, False

    def __iter__(self) -> "_Stream":
        return self

    def __next__(self) -> bytes:
        run = self._exchange.run
        if run.stop is not None and (self._steps.gi_running or self._exchange.is_closing):  # type: ignore[attr-defined]
            # The abort has unwound the generator, since the server was too long in coming back.
            raise run.stop.error(run.options.id)
        chunk: Any = _END if self._has_ended else next(self._steps, _END)
        if chunk is _END:
            self._has_ended = True
            raise StopIteration
        return chunk  # type: ignore[no-any-return]

    def close(self) -> None:
        self._exchange.is_closing = self._has_ended = True
        if not self._steps.gi_running:  # type: ignore[attr-defined]
            next(self._steps, None)


def _is_whole(body: Any, environ: _Environ) -> bool:
    """Whether no code of the app's remains to run. A server has faster ways to send these."""
    if type(body) is list or type(body) is tuple:
        return True
    if type(body) is not environ.get("wsgi.file_wrapper"):
        return False
    try:
        file = getattr(body, "filelike", None) or body.file
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except (AttributeError, OSError, ValueError):
        return False


def _close(body: Any) -> None:
    if (close := getattr(body, "close", None)) is not None:
        invoke(close, (), _NO_OPTIONS)
