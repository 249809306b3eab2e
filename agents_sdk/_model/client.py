"""The other end of a request that a run serves."""

from typing import Any

from agents_sdk._model.strands import Strand


class Client:
    """The strands that serve the request change it, and the keeper reads it without a lock."""

    socket: Any = None
    """The connection, if the server tells which it is."""
    is_uploading = False
    """A thread is in the server's code, reading the request's body."""
    is_served = False
    """The whole response has been handed to the server."""

    def __init__(self) -> None:
        self.senders: dict[Strand, None] = {}
        """Those in the server's code, writing the response."""
