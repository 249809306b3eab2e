"""Makes the daemon's Redis client, and runs scripts on it."""

import asyncio
from contextlib import suppress
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisError

from agents_sdk.wire.address import Node, RedisAddress
from agents_sdk.wire.connecting import client_options, mend_for, problem_of
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.route import REDIRECTS_MAX, Route
from agents_sdk.wire.scripts import Script

TIMEOUT_SECONDS = 3.0
REDIS_ERRORS = (RedisError, OSError)
# After a manual failover the old primary takes writes for a while, and only Sentinel knows better.
_SENTINEL_POLL_SECONDS = 0.2


class Namespace:
    """A client and the keys of one namespace. Replies are bytes: a record may be corrupt."""

    def __init__(self, client: Any, namespace: str) -> None:
        self.client = client
        self.name = namespace
        self.keys = Keys(namespace)

    async def run(self, script: Script, *arguments: str | bytes | int) -> Any:
        try:
            return await self.client.evalsha(script.sha, 1, self.keys.meta, *arguments)
        except NoScriptError:
            return await self.client.eval(script.source, 1, self.keys.meta, *arguments)


def unpacked(parts: list[bytes | list[bytes]]) -> list[bytes]:
    """Undoes `packed` of common.lua."""
    texts = []
    for part in parts:
        texts += part.split(b"\xff") if isinstance(part, bytes) else part
    return texts


def make_client(address: RedisAddress) -> Any:
    """Does no I/O. The client never repeats a command by itself."""
    if address.kind in ("sentinel", "cluster"):
        return _RoutedClient(address)
    return _plain_client(client_options(address, TIMEOUT_SECONDS))


async def close_client(client: Any) -> None:
    """Closes every connection. It does not fail if Redis is gone."""
    with suppress(*REDIS_ERRORS):
        await client.aclose()


def explain(address: RedisAddress, error: BaseException) -> str:
    """What went wrong with Redis, and what to do about it."""
    mend = mend_for(address, error)
    mend = mend or "Start it, pass --redis, or try `session-watchdog serve --embedded`"
    return f"Redis at {address} cannot be used ({problem_of(error)}).\n{mend}."


def _plain_client(options: dict[str, Any]) -> Any:
    return _PlainClient(retry=Retry(NoBackoff(), 0), **options)


class _PlainClient(redis.asyncio.Redis):
    async def execute_command(self, *command: Any, **options: Any) -> Any:
        """redis-py sends through `wait_for`, which on Python 3.11 can swallow a cancellation."""
        task = asyncio.current_task()
        assert task is not None
        before = task.cancelling()
        try:
            return await super().execute_command(*command, **options)  # type: ignore[no-untyped-call]
        finally:
            if task.cancelling() > before:
                raise asyncio.CancelledError


class _RoutedClient(redis.asyncio.Redis):
    """Hands each command to a plain client of the server that holds its namespace."""

    def __init__(self, address: RedisAddress) -> None:
        super().__init__(**client_options(address, TIMEOUT_SECONDS))
        self._address, self._route = address, Route(address)
        self._clients: dict[tuple[Node, bool], Any] = {}
        self._poll: asyncio.Task[None] | None = None
        self._polled_at = 0.0

    async def execute_command(self, *command: Any, **options: Any) -> Any:
        route, redirects = self._route, 0
        while True:
            if route.is_doubted:
                await self._discover_servers()
            elif not route.is_cluster:
                self._poll_if_due()
            node = route.node_for(command)
            try:
                return await self._client(node).execute_command(*route.prepared(command), **options)
            except REDIS_ERRORS as error:
                redirects += 1
                if not route.failed(node, error) or redirects > REDIRECTS_MAX:
                    raise

    def _poll_if_due(self) -> None:
        """Asks Sentinel for the primary in the background, so a hung one delays no command."""
        now = asyncio.get_running_loop().time()
        is_idle = self._poll is None or self._poll.done()
        if is_idle and now >= self._polled_at + _SENTINEL_POLL_SECONDS:
            self._polled_at, self._poll = now, asyncio.create_task(self._discover_servers())

    async def _discover_servers(self) -> None:
        route = self._route
        guides = route.guides
        for guide in guides:
            try:
                answer = await self._client(guide, as_guide=True).execute_command(*route.question)
                route.learn(guide, answer)
                return
            except REDIS_ERRORS as error:
                if not route.unanswered(guide, error, is_last=guide == guides[-1]):
                    return

    def _client(self, node: Node, as_guide: bool = False) -> Any:
        if (node, as_guide) not in self._clients:
            options = client_options(self._address, TIMEOUT_SECONDS, node, as_guide=as_guide)
            self._clients[node, as_guide] = _plain_client(options)
        return self._clients[node, as_guide]

    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        if self._poll is not None:
            self._poll.cancel()
            await asyncio.wait([self._poll])
        for client in list(self._clients.values()):
            await close_client(client)
