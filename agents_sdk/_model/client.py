"""The other end of a request that a run serves."""

from collections.abc import Sequence
from typing import Any

from agents_sdk._model.strands import Strand, Task


class Client:
    """The strands that serve the request change it, and the keeper reads it without a lock."""

    socket: Any = None
    """The connection, if the server tells which it is."""
    is_multiplexed = False
    """As under HTTP/2. The connection says nothing about this request, and must not be cut."""
    is_uploading = False
    """A thread is in the server's code, reading the request's body."""
    is_upgraded = False
    """The app may talk on the socket by itself, unseen, as for a WebSocket under WSGI."""
    is_served = False
    """The whole response has been handed to the server."""
    generators: Sequence[tuple[Task, Any]] = ()
    """Set by an abort: the generators that the request's tasks were looping over."""

    def __init__(self) -> None:
        self.senders: dict[Strand, None] = {}
        """Those in the server's code, writing the response."""

    @property
    def awaited_for(self) -> str | None:
        """Stands for a step's name, since a stall here has no line in the user's code."""
        if self.senders:
            return "sending to the client"
        return "reading from the client" if self.is_uploading else None
