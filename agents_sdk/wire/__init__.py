"""The contract between the SDK and the daemon, which README.md here describes.

The protocol is stable. These Python names are not public.
"""

import hashlib
import json
import reprlib
from typing import Any

PROTOCOL_VERSION = 1
SNAPSHOT_VERSION = 1

REDIS_URL_VARIABLE = "SESSION_WATCHDOG_REDIS_URL"
CHECKPOINTS_URL_VARIABLE = "SESSION_WATCHDOG_CHECKPOINTS_URL"
NAMESPACE_VARIABLE = "SESSION_WATCHDOG_NAMESPACE"
DEFAULT_REDIS_URL = "redis://127.0.0.1:6379"
STOPPED_REASON = "process_stopped"
STOPPED_SUMMARY = "The session's process was told to stop before the session had finished."
DEFAULT_NAMESPACE = "default"

ID_BYTES_MAX = 256
NAMESPACE_BYTES_MAX = 64
SNAPSHOT_BYTES_MAX = 1 << 20

Json = dict[str, Any]

encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode


def derived_id(*parts: object) -> str:
    """The same parts give the same id, so a repeat is recognisable after Redis has forgotten."""
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:20]


def run_id(holder_id: str, number: int | str) -> str:
    return f"{holder_id}-{number}"


def cut(text: str, characters_max: int) -> str:
    return text if len(text) <= characters_max else text[: characters_max - 1] + "…"


def checked_name(what: str, value: str, bytes_max: int = ID_BYTES_MAX) -> str:
    """Returns `value` if it is 1 to `bytes_max` bytes of UTF-8."""
    if not isinstance(value, str):
        raise TypeError(f"The {what} is {reprlib.repr(value)}, which is not text. Pass a str.")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise ValueError(
            f"The {what} {reprlib.repr(value)} is not valid Unicode. Remove its lone surrogate."
        ) from None
    if not 0 < size <= bytes_max:
        raise ValueError(
            f"The {what} {reprlib.repr(value)} is {size} bytes long."
            f" Give 1 to {bytes_max} bytes of UTF-8."
        )
    return value
