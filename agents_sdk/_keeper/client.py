"""Makes the SDK's Redis client."""

import encodings.idna  # noqa: F401  Resolving a name would import it, and the keeper imports nothing.

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from agents_sdk.wire.address import RedisAddress, client_options


def make_client(address: RedisAddress, timeout: float) -> redis.Redis:
    """Does no I/O. The client never repeats a command by itself."""
    return redis.Redis.from_url(address.url, retry=Retry(NoBackoff(), 0), **client_options(timeout))
