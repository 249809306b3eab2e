"""Checks single values of flags, variables and the file. Each `ValueError` says what to change."""

import difflib
import ipaddress
import json
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from agents_sdk import wire
from agents_sdk.wire.address import RedisAddress, without_password
from session_watchdog.mqtt.address import DEFAULT_MQTT_URL, NO_BROKER, BrokerAddress, broker_or_none
from session_watchdog.util.text import printable

NAMESPACES_MAX = 64
ABORTS_PER_SECOND_MAX = 1_000_000
TOKEN_CHARACTERS_MAX = 512
NETWORKS_MAX = 256
LOOPBACK = "127.0.0.1"
_SHOWN_MAX = 80
_HOST_AND_PORT = re.compile(r"(?:(?:\[([\w:.%]+)\]|([\w.-]*)):)?(\d{1,5})", re.ASCII)
_TLS_FILE = re.compile(r"([?&](?:cafile|ssl_ca_certs|(?:ssl_)?(?:cert|key)file)=)([^&@#]+)")

T = TypeVar("T")


class SettingsError(Exception):
    """Its message is ready for the user: the place, the value and the mend."""


class HttpAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def checked(place: str, check: Callable[[Any], T], value: object) -> T:
    try:
        return check(value)
    except ValueError as error:
        raise SettingsError(printable(f"{place}: {error}")) from None


def shown(value: object) -> str:
    """A value for an error message. A table's content is left out, since it may hold a password."""
    if isinstance(value, dict):
        return "A table"
    if isinstance(value, list):
        is_flat = not any(isinstance(each, dict | list) for each in value)
        return f"[{', '.join(map(shown, value[:5]))}]" if is_flat and len(value) <= 5 else "A list"
    if isinstance(value, str):
        return json.dumps(without_password(value)[:_SHOWN_MAX], ensure_ascii=False)
    if isinstance(value, int) and value.bit_length() > 64:
        return "A huge number"
    return str(value).lower()


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word[:_SHOWN_MAX].lower(), known, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Use one of: {', '.join(known)}."


def text(value: object, example: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f'{shown(value)} is not text. Write it in quotes, as in "{example}".')
    if not value:
        raise ValueError(f'It is empty. Give a value such as "{example}".')
    return value


def texts(value: object, example: str) -> tuple[str, ...]:
    """One text or a list of them, without repeats."""
    if value == []:
        raise ValueError(f'[] is empty. Leave it out, or list values such as "{example}".')
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(text(each, example) for each in items))


def choice(word: str, known: Collection[str]) -> str:
    if word.lower() not in known:
        raise ValueError(f"{shown(word)} is not known. {suggestion(word, known)}")
    return word.lower()


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{shown(value)} is not a switch. Write true or false, without quotes.")
    return value


def rate(value: object) -> float:
    match value:
        case int() | float() if value is not True and 0 < value <= ABORTS_PER_SECOND_MAX:
            return float(value)
    raise ValueError(
        f"{shown(value)} is not a rate. Write a number above 0 and up to {ABORTS_PER_SECOND_MAX},"
        " such as 10 or 0.5, without quotes. Leave it out for no cap, or set observe = true for"
        " no aborts."
    )


def redis_address(value: object, beside: Path | None = None) -> RedisAddress:
    return RedisAddress.parse(_url(text(value, wire.DEFAULT_REDIS_URL), beside))


def broker_address(value: object, beside: Path | None = None) -> BrokerAddress | str:
    """`NO_BROKER` and not None, which would read as a setting that was not given."""
    return broker_or_none(_url(text(value, DEFAULT_MQTT_URL), beside)) or NO_BROKER


def _url(url: str, beside: Path | None) -> str:
    """Resolves the URL's relative TLS paths against the folder `beside`."""
    if beside is None:
        return url.strip()
    return _TLS_FILE.sub(
        lambda found: found[1] + quote(os.fsencode(path(unquote(found[2]), beside))), url.strip()
    )


def http_address(value: object) -> HttpAddress:
    """A port alone means loopback."""
    written = shown(value) if type(value) is int else text(value, f"{LOOPBACK}:8080").strip()
    found = _HOST_AND_PORT.fullmatch(written)
    if found is None or int(found[3]) > 65535:
        raise ValueError(
            f"{shown(value)} is not an address to listen on. Write HOST:PORT, as in"
            f" {LOOPBACK}:8080 or [::1]:8080, with a port up to 65535."
        )
    return HttpAddress(found[1] or found[2] or LOOPBACK, int(found[3]))


def http_token(value: object) -> str:
    """Its error never quotes the value, which is a secret."""
    token = value.strip() if isinstance(value, str) else ""
    if not re.fullmatch(f"[!-~]{{1,{TOKEN_CHARACTERS_MAX}}}", token):
        raise ValueError(
            f"It is not text of 1 to {TOKEN_CHARACTERS_MAX} ASCII characters without spaces, so it"
            " cannot be sent in a header. Make one with `openssl rand -hex 24`."
        )
    return token


def header_name(value: object) -> str:
    name = text(value, "X-Forwarded-User").strip()
    if not re.fullmatch(r"[\w-]{1,100}", name, re.ASCII):
        raise ValueError(
            f"{shown(value)} is not the name of a header. Write the name alone, as in"
            ' "X-Forwarded-User".'
        )
    if name.lower() in ("authorization", "proxy-authorization", "cookie"):
        raise ValueError(
            f"{shown(value)} holds a secret, which would be recorded. Name the header with the"
            ' user, such as "X-Forwarded-User".'
        )
    return name


def networks(value: object) -> tuple[str, ...]:
    """A list, or one text with commas or spaces between them."""
    written = " ".join(texts(value, "10.0.0.0/8")).replace(",", " ").split()
    if not 0 < len(written) <= NETWORKS_MAX:
        raise ValueError(f"It has {len(written)} networks. Give 1 to {NETWORKS_MAX}.")
    return tuple(map(_network, written))


def _network(written: str) -> str:
    try:
        return str(ipaddress.ip_network(written))
    except ValueError:
        raise ValueError(
            f"{shown(written)} is not an IP address or a network. Write it as in 10.1.2.3 or"
            " 10.1.0.0/16."
        ) from None


def namespaces(value: object) -> tuple[str, ...]:
    names = texts(value, wire.DEFAULT_NAMESPACE)
    if len(names) > NAMESPACES_MAX:
        raise ValueError(
            f"{len(names)} namespaces are more than the {NAMESPACES_MAX} that one daemon serves."
            " Share them among several daemons."
        )
    return tuple(wire.checked_name("namespace", each, wire.NAMESPACE_BYTES_MAX) for each in names)


def path(value: object, beside: Path = Path()) -> Path:
    """An absolute path. A relative one is resolved against the folder `beside`."""
    written = text(value, "/path/to/it")
    if "\0" in written:
        raise ValueError(f"{shown(written)} holds a NUL, which no path can. Remove it.")
    try:
        os.fsencode(written)
    except UnicodeEncodeError:
        raise ValueError(
            f"{shown(written)} cannot be a file name in this locale. Set PYTHONUTF8=1."
        ) from None
    return (beside / os.path.expanduser(written)).absolute()
