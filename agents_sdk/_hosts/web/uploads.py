"""A WSGI request's body, whose reads are progress."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from agents_sdk._hosts.web.exchange import Exchange
from agents_sdk._runtime.call_site import invoke


class Upload:
    """It has just the methods of the server's own stream, since frameworks test for them."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        is_read = name.startswith("read") and name != "readable"
        return functools.partial(self._read, found) if is_read else found

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")

    def _read(self, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        exchange = self._exchange
        exchange.is_uploading, since = True, exchange.run.clock()
        try:
            data = invoke(read, args, kwargs)
        finally:
            exchange.credit(since)
            exchange.is_uploading = False
        if data:
            exchange.progress()
        return data
