"""Makes the daemon's Redis client, and runs scripts on it."""

from contextlib import suppress
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisError

from agents_sdk.wire.address import RedisAddress, client_options
from agents_sdk.wire.keys import Keys
from agents_sdk.wire.scripts import Script

TIMEOUT_SECONDS = 3.0
REDIS_ERRORS = (RedisError, OSError)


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


def make_client(address: RedisAddress) -> Any:
    """Does no I/O. The client never repeats a command by itself."""
    options = client_options(TIMEOUT_SECONDS)
    return redis.asyncio.Redis.from_url(address.url, retry=Retry(NoBackoff(), 0), **options)


async def close_client(client: Any) -> None:
    """Closes every connection. It does not fail if Redis is gone."""
    with suppress(*REDIS_ERRORS):
        await client.aclose()


def explain(address: RedisAddress, error: BaseException) -> str:
    """What went wrong with Redis, and the mend."""
    problem = (str(error) or type(error).__name__).rstrip(".")
    return (
        f"Redis at {address} failed ({problem}).\n"
        "Start it, pass --redis, or try `session-watchdog serve --embedded`."
    )
