"""Where Redis is: a URL, checked once and shown without its password."""

import re
from dataclasses import dataclass, field
from typing import Any

from redis.connection import parse_url

_SCHEMES = ("redis", "rediss", "unix")
_EXAMPLE = "redis://127.0.0.1:6379"


def without_password(url: str) -> str:
    """Safe for a log, even if the URL is malformed or its password holds `@` or `/`."""
    url = re.sub(r"(?i)(pass\w*=).*", r"\1***", url, flags=re.DOTALL)
    return re.sub(r"^(\w[\w+.-]*:/+)?.*@", r"\1***@", url, flags=re.DOTALL)


@dataclass(frozen=True)
class RedisAddress:
    url: str = field(repr=False)
    shown: str

    @classmethod
    def parse(cls, url: str) -> "RedisAddress":
        if not isinstance(url, str):
            raise TypeError(f"The Redis URL is a {type(url).__name__}. Pass a str like {_EXAMPLE}.")
        shown = without_password(url)
        if url.partition("://")[0] not in _SCHEMES:
            raise ValueError(
                f"{shown!r} is not a Redis URL. Start it with redis://, rediss:// or unix://,"
                f" as in {_EXAMPLE}."
            )
        try:
            parse_url(url)  # type: ignore[no-untyped-call]
        except ValueError:
            # The parser's own message may quote a piece of the password.
            raise ValueError(
                f"The Redis URL {shown!r} cannot be read. Write it like {_EXAMPLE},"
                " and percent-encode any punctuation in its password."
            ) from None
        return cls(url, shown)

    def __str__(self) -> str:
        return self.shown


def client_options(timeout: float) -> dict[str, Any]:
    """What every client needs, whichever version of redis-py is installed."""
    return {"socket_timeout": timeout, "socket_connect_timeout": timeout, "protocol": 2}
