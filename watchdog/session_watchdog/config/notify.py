"""The settings of notifications. No error repeats a URL, since any part of it may be a secret."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from session_watchdog.config.values import shown
from session_watchdog.util.durations import seconds_in

PAUSE_SECONDS_MAX = 24 * 3600
_DASHBOARD_CHARACTERS_MAX = 200


@dataclass(frozen=True)
class Notify:
    urls: tuple[str, ...] = field(default=(), repr=False)
    dashboard: str | None = None
    group_wait: float = 5.0
    group_interval: float = 30.0
    warnings: bool = False


def urls(value: object) -> tuple[str, ...]:
    listed = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and "://" in each for each in listed):
        raise ValueError('It is not a list of URLs. Write it like ["json://HOST/PATH"].')
    return tuple(map(str, listed))


def pause(value: object) -> float:
    if type(value) not in (str, int, float):
        raise ValueError(f'{shown(value)} is not a duration. Write it like "30s".')
    seconds = seconds_in(value if isinstance(value, str) else shown(value))
    if seconds > PAUSE_SECONDS_MAX:
        raise ValueError("It would hold alerts back for over a day. Give a shorter time.")
    return seconds


def dashboard_root(value: object) -> str:
    url = value if isinstance(value, str) else ""
    try:
        parts = urlsplit(url)
        is_plain = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_plain = False
    is_short = len(url) <= _DASHBOARD_CHARACTERS_MAX
    if not (is_plain and is_short and url.isprintable()) or re.search(r"[\s@?#]", url):
        raise ValueError(
            "It goes into every message, so it must be a plain address with no token or"
            f" password, of up to {_DASHBOARD_CHARACTERS_MAX} characters, such as"
            " https://watchdog.example.com/."
        )
    return url.rstrip("/") + "/"
