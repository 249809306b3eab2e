"""Where Redis is: a URL, checked once and shown without its password."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

URL_CHARACTERS_MAX = 8192

_EXAMPLE = "redis://127.0.0.1:6379"
_URL = re.compile(
    r"(?i:(?P<scheme>unix|rediss?(?:\+sentinel|\+cluster)?))://"
    r"(?:(?P<login>[^/?#]*)@)?(?P<hosts>[^/?#]*)(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?"
)
_HOST = re.compile(r"(?:\[(?P<six>[0-9A-Fa-f:.]+)\]|(?P<name>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))")
_SECRET_OPTION = re.compile(r"(?i)(?:pass|pwd|auth|secret|token)\w*=")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
# An application's own URL may tune redis-py. Our timing and decoding must not follow it.
_IGNORED_OPTIONS = re.compile(
    r"decode_responses|encoding(_errors)?|protocol|retry(_on_timeout|_on_error)?|max_connections"
    r"|(socket_(connect_)?)?timeout|socket_keepalive|health_check_interval|client_name"
)

Kind = Literal["server", "unix", "sentinel", "cluster"]


class Node(NamedTuple):
    host: str
    port: int


def without_password(url: str) -> str:
    """Safe for a log, even if the URL is malformed or its password holds `@` or `/`."""
    start = scheme.end() if (scheme := re.match(r"\w[\w+.-]*:/+", url)) else 0
    end = option.end() if (option := _SECRET_OPTION.search(url)) else len(url)
    at = url.rfind("@")
    # The second is a login whose `@host` was left out.
    if at >= end or (at < 0 and re.match(r"(default)?:(?!\d{1,5}(/|$))", url[start:])):
        return f"{url[:start]}***"
    rest = url[start:end] if at < 0 else f"***{url[at:end]}"
    return f"{url[:start]}{rest}{'***' if option else ''}"


@dataclass(frozen=True)
class RedisAddress:
    url: str = field(repr=False)
    shown: str
    kind: Kind
    nodes: tuple[Node, ...]
    """The one server, the Sentinels, or some nodes of the Cluster. None for a Unix socket."""
    name: str
    """The socket's path, or the name by which the Sentinels know the primary."""
    login: Mapping[str, Any] = field(repr=False, compare=False)
    """`username`, `password` and `db`. This and the next two are redis-py's arguments."""
    sentinel_login: Mapping[str, Any] = field(repr=False, compare=False)
    tls: Mapping[str, Any] = field(repr=False, compare=False)

    @classmethod
    def parse(cls, url: str) -> "RedisAddress":
        """Reads any certificates that the URL names, and does no other I/O."""
        if not isinstance(url, str):
            raise TypeError(f"The Redis URL is a {type(url).__name__}. Pass a str like {_EXAMPLE}.")
        if len(url) > URL_CHARACTERS_MAX:
            raise ValueError(
                f"The Redis URL is {len(url)} characters long. Give {URL_CHARACTERS_MAX} at most."
            )
        return _Reader(url.strip()).address()

    def __str__(self) -> str:
        return self.shown


class _Reader:
    def __init__(self, url: str) -> None:
        self._url = url
        self._shown = without_password(url)

    def address(self) -> RedisAddress:
        if not _URL.match(self._url):
            raise ValueError(
                f"{self._shown!r} is not a Redis URL. Start it with redis://, rediss://, unix://,"
                f" redis+sentinel:// or redis+cluster://, as in {_EXAMPLE}."
            )
        parts = _URL.fullmatch(self._url)
        if parts is None or not self._url.isprintable() or _has_stray_at(parts):
            raise self._refusal(
                "cannot be read",
                f"Write it like {_EXAMPLE}, and percent-encode any punctuation in its password",
            )
        scheme, path = parts["scheme"].lower(), parts["path"]
        kinds: dict[str, Kind] = {"unix": "unix", "sentinel": "sentinel", "cluster": "cluster"}
        kind, is_tls = kinds.get(scheme.rpartition("+")[2], "server"), scheme.startswith("rediss")
        options = self._options(parts["query"] or "", kind, is_tls)
        if kind == "unix":
            if parts["hosts"] or not path.strip("/"):
                raise self._refusal(
                    "names no absolute path", "Write it like unix:///run/redis.sock"
                )
            nodes, name, db = [], unquote(path), ""
        else:
            nodes = [self._node(each, kind) for each in parts["hosts"].split(",")]
            name, db = self._name_and_db(path.strip("/"), kind)
        if kind == "server" and len(nodes) > 1:
            raise self._refusal(
                "names several servers", "Name one, or use redis+sentinel:// or redis+cluster://"
            )
        username, _, password = (parts["login"] or "").partition(":")
        login = {
            "username": unquote(username) or options.get("username") or None,
            "password": unquote(password) or options.get("password") or None,
            "db": self._db(options.get("db") or db or "0", kind),
        }
        sentinel_login = {
            each.removeprefix("sentinel_"): options.get(each) or None for each in _SENTINEL_OPTIONS
        }
        if any(each["username"] and not each["password"] for each in (login, sentinel_login)):
            raise self._refusal(
                "has a user without a password", "Write user:password@, or :password@ for no user"
            )
        tls = self._tls(options) if is_tls else {}
        # Paths of certificates would bury the host in every message.
        shown = self._shown.partition("?")[0] if is_tls else self._shown
        return RedisAddress(self._url, shown, kind, tuple(nodes), name, login, sentinel_login, tls)

    def _refusal(self, problem: str, mend: str) -> ValueError:
        return ValueError(f"The Redis URL {self._shown!r} {problem}. {mend}.")

    def _quoted(self, piece: str) -> str:
        """A piece of a malformed URL may be a piece of its password."""
        return repr(piece if piece in unquote(self._shown) else "***")

    def _node(self, text: str, kind: Kind) -> Node:
        host = _HOST.match(text)
        if host is None or text[host.end() :][:1] not in ("", ":"):
            raise self._refusal(
                f"has {self._quoted(text)} where a host belongs",
                "Write host:port, or [address]:port for IPv6",
            )
        port = text[host.end() + 1 :] or ("26379" if kind == "sentinel" else "6379")
        if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
            raise self._refusal(
                f"has the port {self._quoted(port)}", "Give a number from 1 to 65535"
            )
        return Node(host["six"] or host["name"], int(port))

    def _name_and_db(self, path: str, kind: Kind) -> tuple[str, str]:
        if kind != "sentinel":
            return "", path
        name, _, db = path.partition("/")
        if not name:
            raise self._refusal(
                "does not name the primary that the Sentinels monitor",
                "Write it like redis+sentinel://host:26379,other:26379/mymaster",
            )
        return unquote(name), db

    def _db(self, text: str, kind: Kind) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise self._refusal(
                f"has the database {self._quoted(text)}", "Give a number such as 0, or leave it out"
            )
        if kind == "cluster" and int(text):
            raise self._refusal("names a database, but a Cluster has only 0", "Leave it out")
        return int(text)

    def _options(self, query: str, kind: Kind, is_tls: bool) -> dict[str, str]:
        known = ["db", "username", "password"]
        known += _TLS_OPTIONS if is_tls else ()
        known += _SENTINEL_OPTIONS if kind == "sentinel" else ()
        options = {}
        for pair in filter(None, query.split("&")):
            name, _, value = pair.partition("=")
            if name in _TLS_OPTIONS and not is_tls:
                raise self._refusal(f"has {name} but does not use TLS", "Start it with rediss")
            if name not in known and not _IGNORED_OPTIONS.fullmatch(name):
                raise self._refusal(
                    f"has the unknown option {self._quoted(name)}",
                    f"Remove it, or use one of {', '.join(known)}",
                )
            options[name] = unquote(value)
        return options

    def _tls(self, options: dict[str, str]) -> dict[str, Any]:
        verifies = self._choice(options, "ssl_cert_reqs", "required", "none")
        checks_name = self._choice(options, "ssl_check_hostname", "true", "false")
        # Absolute, since the host may change its directory before the next connection.
        files = {name: os.path.abspath(options[name]) for name in _TLS_FILES if name in options}
        for name, path in files.items():
            if "\0" in path or not (os.path.isfile(path) and os.access(path, os.R_OK)):
                raise self._refusal(
                    f"has an {name} that is missing or cannot be read",
                    "Give the path of a PEM file that this user may read",
                )
        self._try_certificates(*map(files.get, _TLS_FILES))
        return {
            "ssl": True,
            "ssl_cert_reqs": "required" if verifies else "none",
            "ssl_check_hostname": verifies and checks_name,
            **files,
        }

    def _choice(self, options: dict[str, str], name: str, yes: str, no: str) -> bool:
        value = options.get(name, yes)
        if (word := value.lower().removeprefix("cert_")) not in (yes, no):
            raise self._refusal(f"sets {name} to {self._quoted(value)}", f"Give {yes} or {no}")
        return word == yes

    def _try_certificates(self, ca: str | None, certificate: str | None, key: str | None) -> None:
        if key and not certificate:
            raise self._refusal("has an ssl_keyfile without its certificate", "Add ssl_certfile")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if ca:
                context.load_verify_locations(ca)
        except OSError:
            raise self._refusal(
                "has an ssl_ca_certs that holds no certificate", "Give a PEM file"
            ) from None
        try:
            if certificate:
                # Given no password, OpenSSL would ask for one on the host's terminal.
                context.load_cert_chain(certificate, key, password="")
        except OSError:
            raise self._refusal(
                "has an ssl_certfile and ssl_keyfile that cannot be used",
                "Give a PEM certificate and its own key, not encrypted",
            ) from None


def _has_stray_at(parts: re.Match[str]) -> bool:
    """An `@` after the host most likely ends a password that holds `/` or `?`."""
    path = "" if parts["scheme"].lower() == "unix" else parts["path"]
    return "@" in path or "@" in (parts["query"] or "")
