"""Opens the dashboard's socket, chooses its token, and prints its address."""

import errno
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import click
import structlog

from session_watchdog.config.keys import SETTINGS
from session_watchdog.config.settings import Settings, state_folder
from session_watchdog.config.values import LOOPBACK, HttpAddress
from session_watchdog.embedded.passwords import write_private
from session_watchdog.util.text import printable
from session_watchdog.web.access import STRONG_CHARACTERS_MIN

USUAL_PORT = 7379
_USUAL_REDIS_PORT = 6379
_EVERYWHERE = {"0.0.0.0": LOOPBACK, "::": "::1"}

log = structlog.get_logger()


class CannotServe(Exception):
    """Its message can be shown to the user as it is."""


@dataclass(frozen=True)
class Endpoint:
    listener: socket.socket
    token: str = field(repr=False)
    code: str | None = field(repr=False)
    """A one-time code for the printed link, so that the token stays out of browser history."""


@contextmanager
def open_endpoint(settings: Settings) -> Iterator[Endpoint]:
    """With no `settings.http`, as under `--embedded`, it takes the usual port or any free one."""
    with ExitStack() as stack:
        listener = stack.enter_context(
            _listen(settings.http)
            if settings.http
            else _listen_beside(settings.redis.nodes[0].port)
        )
        host, port = listener.getsockname()[:2]
        url = f"http://{HttpAddress(_EVERYWHERE.get(host, host), port)}/"
        token, token_file = settings.http_token, None
        if token is None:
            token, token_file = secrets.token_urlsafe(32), state_folder() / f"http-token-{port}"
            _store_token(token, token_file)
            stack.callback(token_file.unlink, missing_ok=True)
        for key, each in (("http_token", token), ("http_read_token", settings.http_read_token)):
            if each and len(each) < STRONG_CHARACTERS_MIN:
                mend = "Make one with `openssl rand -hex 24`."
                log.warning("http_token_is_short", setting=key, mend=mend)
        log.info(
            "dashboard", url=url, listening=str(HttpAddress(host, port)), token_file=token_file
        )
        # Print the code only on a terminal. Anything else may be a log that others can read.
        code = secrets.token_urlsafe(18) if os.isatty(2) else None
        if code:
            link = click.style(f"{url}#code={code}", fg="cyan", bold=True)
            click.echo(f"\n  Dashboard: {link}  (signs in once)\n", err=True)
        yield Endpoint(listener, token, code)


def _listen(address: HttpAddress) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except (OSError, TypeError) as error:  # A name too long to be a host's is a TypeError.
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else "no such host"
        mend = "a free port" if number in (errno.EADDRINUSE, errno.EACCES) else "a local address"
        raise CannotServe(
            f"The dashboard cannot listen on {address} ({why}). Pass --http with {mend}."
        ) from None


def _listen_beside(redis_port: int) -> socket.socket:
    if redis_port == _USUAL_REDIS_PORT:
        with suppress(CannotServe):
            return _listen(HttpAddress(LOOPBACK, USUAL_PORT))
    return _listen(HttpAddress(LOOPBACK, 0))


def _store_token(token: str, path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, f"{token}\n")
    except OSError as error:
        raise CannotServe(
            f"The dashboard's token cannot be kept in {printable(path.parent)} ({error.strerror})."
            f" Make that writable, or give a token in {SETTINGS['http_token'].variable}."
        ) from None
