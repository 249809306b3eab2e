"""Who sent a request: their address, and their name if a trusted proxy vouches for it."""

from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from aiohttp import web

from session_watchdog.util.text import printable

USER_BYTES_MAX = 256
_FORWARDED_CHARACTERS_MAX = 200


class Caller(NamedTuple):
    client: str | None
    forwarded_for: str | None
    """As the request gave it. Only a proxy in front can vouch for it."""
    user: str | None

    def name(self, claimed: str | None = None) -> str:
        """Who an action is recorded under. A name that a proxy vouches for beats any other."""
        return self.user or claimed or f"dashboard at {self.client}"


class Proxies:
    """Anyone can send the header with a user's name, so it counts only from these networks."""

    def __init__(self, header: str | None, networks: Sequence[str]) -> None:
        self._header = header
        self._networks = [ip_network(each) for each in networks]

    def caller_of(self, request: web.Request) -> Caller:
        forwarded = request.headers.get("X-Forwarded-For")
        forwarded = forwarded and forwarded[:_FORWARDED_CHARACTERS_MAX]
        return Caller(request.remote, forwarded, self._user_of(request))

    def _user_of(self, request: web.Request) -> str | None:
        if not (self._header and request.remote):
            return None
        if not any(ip_address(request.remote) in each for each in self._networks):
            return None
        # A proxy that adds its header to the client's puts its own last.
        given = request.headers.getall(self._header, [""])[-1].strip()
        return printable(given).encode()[:USER_BYTES_MAX].decode(errors="ignore") or None
