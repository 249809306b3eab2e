"""Writes the private servers' passwords, for the servers and for this user's clients."""

import base64
import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agents_sdk.wire.embedded import USERS, Scheme, password_file


def write_private(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(text.encode())


@contextmanager
def stored(folder: Path, scheme: Scheme, port: int, password: str) -> Iterator[None]:
    """Keeps the password in a file for the length of the block, where `embedded_login` finds it."""
    path = folder / password_file(scheme, port)
    write_private(path, f"{password}\n")
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def for_redis(password: str) -> str:
    """The password quoted as one argument, for redis.conf or an inline command."""
    return '"' + "".join(f"\\x{byte:02x}" for byte in password.encode()) + '"'


def write_for_mosquitto(folder: Path, port: int, password: str) -> None:
    """As `mosquitto_passwd -H sha512` would, which need not be installed."""
    user, salt = USERS["mqtt"], os.urandom(12)
    digest = hashlib.sha512(password.encode() + salt).digest()
    parts = (base64.b64encode(each).decode() for each in (salt, digest))
    write_private(folder / "mosquitto.passwd", f"{user}:$6${'$'.join(parts)}\n")
    # With this folder as XDG_CONFIG_HOME, that client needs no password among its arguments.
    write_private(folder / "mosquitto_sub", f"-p {port}\n-u {user}\n-P {password}\n")
