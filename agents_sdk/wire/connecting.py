"""How the SDK and the daemon set up a connection, and what they say when it fails."""

import functools
import inspect
import re
from typing import Any

from agents_sdk.wire.address import Node, RedisAddress
from agents_sdk.wire.embedded import HOSTS, EmbeddedLogin
from agents_sdk.wire.lazy_redis import redis
from agents_sdk.wire.route import is_redirect

CAUSES_AN_OUTAGE_MAX = 10
EMBEDDED_MEND = (
    "For `serve --embedded`, run as the user who started it, with the same HOME and XDG_STATE_HOME"
)

_PROBLEM_CHARACTERS_MAX = 240
_MENDS = {
    r"NOPERM|no permissions|can't (run|access)|ACL failure": (
        "Give its user the rights that docs/guides/connect.md lists"
    ),
    r"CERTIFICATE_VERIFY_FAILED": (
        "Name its CA with ?ssl_ca_certs=, and use a host name that its certificate has"
    ),
    r"certificate required|unknown ca": "Give an ssl_certfile and ssl_keyfile that it trusts",
    r"monitors no primary": "Correct the name after the hosts in the URL",
    r"cluster support disabled|unknown command .SENTINEL": (
        "For a single server, start the URL with redis://"
    ),
    r"unknown command": "Use Redis 6.2 or later. For a Sentinel, use a redis+sentinel:// URL",
    r"maxmemory": "Free some of its memory, or raise its maxmemory",
    r"MISCONF": "Mend its disk: it refuses writes while it cannot save",
    r"read.only (replica|slave)": "Name the primary, or use a redis+sentinel:// URL",
    r"DB index is out of range|SELECT is not allowed": "Name a database that it has",
    r"loading the dataset": "Wait until it has loaded its data",
    r"CLUSTERDOWN|cluster is down|slot not served|serves (no )?slot": (
        "Check the Cluster with `redis-cli --cluster check`"
    ),
    r"rehashing of slot|^(ASK )?\d+ \S+:\d+$": "Wait until the Cluster has moved the slot",
}


def client_options(
    address: RedisAddress, timeout: float, node: Node | None = None, *, as_guide: bool = False
) -> dict[str, Any]:
    """The arguments of a client for one server, whichever version of redis-py is installed."""
    if address.kind == "unix":
        place: dict[str, Any] = {"unix_socket_path": address.name}
    else:
        place = (node or address.nodes[0])._asdict()
    if _may_be_embedded(address):
        place["credential_provider"] = EmbeddedLogin(*address.nodes[0])
    return {
        **place,
        **(address.sentinel_login if as_guide and address.kind == "sentinel" else address.login),
        **address.tls,
        **_anonymous(),
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "protocol": 2,
        # Each namespace keeps a few busy, and some releases stop at 100.
        "max_connections": 1 << 16,
    }


@functools.cache
def _anonymous() -> dict[str, Any]:
    """Introducing itself costs two round trips, a right in the ACL, and some late imports."""
    if "driver_info" in inspect.signature(redis.Redis.__init__).parameters:
        return {"driver_info": None}
    return {"lib_name": None, "lib_version": None}


def _may_be_embedded(address: RedisAddress) -> bool:
    is_plain = address.kind == "server" and not (address.tls or address.login["password"])
    return is_plain and address.nodes[0].host.lower() in HOSTS


def problem_of(error: BaseException) -> str:
    # Redis echoes the arguments of a command that it does not know, and AUTH's are the password.
    text = str(error).partition(", with args beginning")[0] or type(error).__name__
    return "".join(filter(str.isprintable, text))[:_PROBLEM_CHARACTERS_MAX].rstrip(". ")


def cause_of(error: BaseException) -> str | None:
    """The same for errors that need the same mend. None if Redis is simply not there."""
    refusals = redis.AuthenticationError, redis.BusyLoadingError
    is_absent = isinstance(error, OSError | redis.ConnectionError | redis.TimeoutError)
    return None if is_absent and not isinstance(error, refusals) else gist(problem_of(error))


def gist(text: str) -> str:
    """Errors that differ only in an id or a count are the same error."""
    return re.sub(r"\w*\d\w*", "#", text[:_PROBLEM_CHARACTERS_MAX])


def mend_for(address: RedisAddress, error: BaseException) -> str | None:
    """None if Redis is simply not there, for which the SDK and the daemon have their own words."""
    text = str(error)
    if is_redirect(error) and address.kind != "cluster":
        return "It is a node of a Cluster, so start the URL with redis+cluster://"
    if isinstance(error, redis.AuthenticationError) or "WRONGPASS" in text:
        if text.startswith("No Sentinel"):
            return "Correct ?sentinel_username= and sentinel_password= in the URL"
        mend = "Correct the user and password in the URL"
        return f"{mend}. {EMBEDDED_MEND}" if _may_be_embedded(address) else mend
    for pattern, mend in _MENDS.items():
        if re.search(pattern, text):
            return mend
    if re.search(r"SSL|handshake|reset by peer|closed by server|Protocol Error", text):
        return "Check that it is Redis, and that the URL starts with rediss only if it uses TLS"
    return None
