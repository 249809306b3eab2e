"""Reads the status and the advice on retries off the errors of HTTP clients, importing none."""

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

_CHAIN_MAX = 10
_STATUS_PATHS = (
    "status_code",  # openai, anthropic, litellm
    "status",  # aiohttp, urllib
    "response.status_code",  # httpx, requests
    "response.ResponseMetadata.HTTPStatusCode",  # botocore
    "code",  # Google's clients
)
_HEADERS_PATHS = "response.headers", "headers", "response.ResponseMetadata.HTTPHeaders"


def dig(value: Any, path: str) -> Any:
    """Follows attributes and keys. A property of someone else's error may raise anything."""
    with suppress(Exception):
        for name in path.split("."):
            value = value[name] if isinstance(value, dict) else getattr(value, name)
        return value
    return None


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and what it says that it stands for. urllib's has that as its `reason`."""
    for _ in range(_CHAIN_MAX):
        yield error
        cause = error.__cause__ or dig(error, "reason")
        if not isinstance(cause, BaseException):
            return
        error = cause


def status_of(error: BaseException) -> int | None:
    """The HTTP status, if it is one that tells of a failure."""
    for path in _STATUS_PATHS:
        status = dig(error, path)
        if isinstance(status, int) and 100 <= status <= 599:
            return status if status >= 400 else None
    return None


def retry_after(error: BaseException) -> float | None:
    for each in causes(error):
        if (seconds := _seconds(dig(each, "retry_after"))) is not None:
            return seconds
        if (seconds := _asked_in(_headers_of(each))) is not None:
            return seconds
    return None


def should_retry(error: BaseException) -> bool | None:
    """The server's own verdict, which the OpenAI and Anthropic clients obey too."""
    return {"true": True, "false": False}.get(_headers_of(error).get("x-should-retry", ""))


def _headers_of(error: BaseException) -> dict[str, str]:
    headers: dict[str, str] = {}
    for path in reversed(_HEADERS_PATHS):
        with suppress(Exception):  # No headers, or none that can be read.
            headers |= {name.lower(): str(value) for name, value in dig(error, path).items()}
    return headers


def _asked_in(headers: dict[str, str]) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (seconds := _seconds(headers.get("retry-after"))) is not None:
        return seconds
    if (moment := _moment(headers.get("retry-after"))) is None:
        return None
    # Against the server's own clock, which may differ from ours.
    return max((moment - (_moment(headers.get("date")) or datetime.now(UTC))).total_seconds(), 0.0)


def _seconds(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        seconds = float(value)
        return seconds if 0 <= seconds < math.inf else None
    return None


def _moment(text: str | None) -> datetime | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text or "")
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
