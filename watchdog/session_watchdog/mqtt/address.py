"""Where the broker is: a URL, checked once and shown without its password."""

import os
import ssl
from dataclasses import dataclass, field
from typing import NoReturn
from urllib.parse import unquote, urlsplit

from agents_sdk.wire.address import without_password
from agents_sdk.wire.embedded import embedded_login

MQTT_URL_VARIABLE = "SESSION_WATCHDOG_MQTT_URL"
DEFAULT_MQTT_URL = "mqtt://127.0.0.1:1883"
NO_BROKER = "none"

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_FILE_OPTIONS = ("cafile", "certfile", "keyfile")
_URL_LENGTH_MAX = 16_384


@dataclass(frozen=True)
class BrokerAddress:
    shown: str
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    uses_tls: bool = False
    cafile: str | None = None
    certfile: str | None = None
    keyfile: str | None = None

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        if not isinstance(url, str):
            raise TypeError(
                f"The MQTT URL is a {type(url).__name__}. Pass a str like {DEFAULT_MQTT_URL}."
            )
        if len(url) > _URL_LENGTH_MAX:
            raise ValueError(f"The MQTT URL is over {_URL_LENGTH_MAX} characters. Shorten it.")
        shown = without_password(url)
        if url.partition("://")[0].lower() not in _PORTS:
            raise ValueError(
                f"{shown!r} is not an MQTT URL. Start it with mqtt:// or mqtts://,"
                f" as in {DEFAULT_MQTT_URL}, or write {NO_BROKER} to do without a broker."
            )
        try:
            url.encode()
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port
            is_sound = host.encode("idna") and host.isprintable() and " " not in host and port != 0
        except ValueError:  # Its message may quote a piece of the password.
            is_sound = False
        if not is_sound or parts.path.strip("/") or parts.fragment:
            raise ValueError(
                f"The MQTT URL {shown!r} cannot be read. Write it like {DEFAULT_MQTT_URL}, with no"
                " path, and percent-encode any punctuation in its password."
            )
        uses_tls = parts.scheme == "mqtts"
        address = cls(
            shown,
            host,
            port or _PORTS[parts.scheme],
            parts.username and unquote(parts.username),
            parts.password and unquote(parts.password),
            uses_tls,
            **_files(parts.query, shown, uses_tls),
        )
        if address.cafile or address.certfile:
            address.tls_context()
        return address

    def login(self) -> tuple[str | None, str | None]:
        """The URL's user and password, or else those of our `--embedded` broker there."""
        if self.username is not None or self.uses_tls:
            return self.username, self.password
        return embedded_login("mqtt", self.host, self.port) or (None, None)

    def tls_context(self) -> ssl.SSLContext:
        """Reads the files anew, so a renewed certificate is used from the next connection on."""
        for option in _FILE_OPTIONS:
            if path := getattr(self, option):
                _check_readable(option, path)
        try:
            context = ssl.create_default_context(cafile=self.cafile)
        except OSError:
            raise ValueError(
                f"The MQTT cafile {self.cafile!r} holds no certificate, so the broker cannot be"
                " verified. Give the certificate of the broker's CA, in PEM form."
            ) from None
        try:
            if self.certfile:
                context.load_cert_chain(self.certfile, self.keyfile, self._refuse_passphrase)
        except OSError:
            raise ValueError(
                f"The MQTT certfile {self.certfile!r} and the key in"
                f" {self.keyfile or self.certfile!r} are not a pair. Give a PEM certificate as"
                " certfile and its own private key as keyfile."
            ) from None
        return context

    def _refuse_passphrase(self) -> NoReturn:
        """Stops OpenSSL from prompting for a passphrase on an unattended terminal."""
        raise ValueError(
            f"The MQTT key in {self.keyfile or self.certfile!r} needs a passphrase. Write it"
            " without one (`openssl pkey`), in a file that only this user can read."
        )

    def __str__(self) -> str:
        return self.shown


def broker_or_none(url: str) -> BrokerAddress | None:
    is_none = isinstance(url, str) and url.strip().lower() == NO_BROKER
    return None if is_none else BrokerAddress.parse(url)


def _files(query: str, shown: str, uses_tls: bool) -> dict[str, str]:
    # Not `parse_qsl`, which would turn a `+` in a path into a space.
    pairs = [each.partition("=") for each in query.split("&") if each]
    if not all(name in _FILE_OPTIONS and path for name, _, path in pairs):
        raise ValueError(
            f"The MQTT URL {shown!r} has an unknown or empty option."
            " Its options are cafile=PATH, certfile=PATH and keyfile=PATH."
        )
    files = {name: os.path.abspath(os.path.expanduser(unquote(path))) for name, _, path in pairs}
    if files and not uses_tls:
        raise ValueError(
            f"The MQTT URL {shown!r} names TLS files but would not use TLS. Start it with mqtts://."
        )
    if "keyfile" in files and "certfile" not in files:
        raise ValueError(f"The MQTT URL {shown!r} has a key but no certificate. Add certfile=PATH.")
    return files


def _check_readable(option: str, path: str) -> None:
    try:
        with open(path, "rb"):
            pass
    except (OSError, ValueError) as error:
        raise ValueError(
            f"The MQTT {option} {path!r} cannot be read ({getattr(error, 'strerror', error)}), so"
            " there is no TLS connection. Mend the path in the URL, or the file's permissions."
        ) from None
