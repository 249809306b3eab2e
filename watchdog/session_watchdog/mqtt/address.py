"""Where the broker is: a URL, checked once and shown without its password."""

from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from agents_sdk.wire.address import without_password

DEFAULT_MQTT_URL = "mqtt://127.0.0.1:1883"


@dataclass(frozen=True)
class BrokerAddress:
    shown: str
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        shown = without_password(url)
        problem = ValueError(f"{shown!r} is not an MQTT URL. Write it like {DEFAULT_MQTT_URL}.")
        try:
            parts = urlsplit(url)
            port = parts.port or 1883
        except ValueError:
            raise problem from None
        if parts.scheme != "mqtt" or not parts.hostname:
            raise problem
        username, password = (each and unquote(each) for each in (parts.username, parts.password))
        return cls(shown, parts.hostname, port, username, password)

    def __str__(self) -> str:
        return self.shown
