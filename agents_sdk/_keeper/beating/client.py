"""Makes the SDK's Redis client."""

from __future__ import annotations

import encodings.idna  # noqa: F401  Resolving a name would import it, and the keeper imports nothing.
import functools
from typing import TYPE_CHECKING, Any

from agents_sdk.wire.address import Node, RedisAddress
from agents_sdk.wire.connecting import client_options
from agents_sdk.wire.lazy_redis import redis
from agents_sdk.wire.route import REDIRECTS_MAX, Route

if TYPE_CHECKING:
    _Client = redis.Redis
else:
    _Client = object  # `_routed_client` adds the real base, once redis-py has been imported.


def make_client(address: RedisAddress, timeout: float, route: Route | None = None) -> redis.Redis:
    """Does no I/O. The client never repeats a command by itself."""
    if address.kind in ("sentinel", "cluster"):
        return _routed_client()(address, timeout, route or Route(address))
    return _plain_client(client_options(address, timeout))


def open_connection(address: RedisAddress, timeout: float, node: Node | None) -> Any:
    """One that has logged in, and belongs to no client."""
    client: Any = _plain_client(client_options(address, timeout, node))
    connection = client.connection_pool.make_connection()
    connection.connect()
    return connection


def take_connection(client: Any) -> tuple[Any, Node | None]:
    """The one that has just answered the client, and then belongs to it no more."""
    node = client.latest_node if isinstance(client, RoutedClient) else None
    plain = client if node is None else client._client(node)
    connection = plain.connection_pool._available_connections.pop()
    plain.connection_pool.reset()  # Or else it would count against `max_connections` for ever.
    return connection, node


def _plain_client(options: dict[str, Any]) -> redis.Redis:
    return redis.Redis(retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0), **options)


@functools.cache
def _routed_client() -> type[RoutedClient]:
    return type("RoutedClient", (RoutedClient, redis.Redis), {})


class RoutedClient(_Client):
    """Hands each command to a plain client of the server that holds its namespace."""

    latest_node: Node | None = None

    def __init__(self, address: RedisAddress, timeout: float, route: Route) -> None:
        self._clients: dict[tuple[Node, bool], Any] = {}
        super().__init__(**client_options(address, timeout))
        self._address, self._timeout, self._route = address, timeout, route

    def execute_command(self, *command: Any, **options: Any) -> Any:
        route, redirects = self._route, 0
        while True:
            if route.is_doubted:
                self.ask_the_way()
            node = self.latest_node = route.node_for(command)
            try:
                return self._client(node).execute_command(*route.prepared(command), **options)
            except (redis.RedisError, OSError) as error:
                redirects += 1
                if not route.failed(node, error) or redirects > REDIRECTS_MAX:
                    raise

    def ask_the_way(self) -> None:
        route = self._route
        guides = route.guides
        for guide in guides:
            try:
                answer = self._client(guide, as_guide=True).execute_command(*route.question)
                route.learn(guide, answer)
                return
            except (redis.RedisError, OSError) as error:
                if not route.unanswered(guide, error, is_last=guide == guides[-1]):
                    return

    def _client(self, node: Node, as_guide: bool = False) -> Any:
        if (node, as_guide) not in self._clients:
            options = client_options(self._address, self._timeout, node, as_guide=as_guide)
            self._clients[node, as_guide] = _plain_client(options)
        return self._clients[node, as_guide]

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()
