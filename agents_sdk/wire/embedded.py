"""How a client finds the passwords of `serve --embedded`, which only its user can read.

The daemon keeps each in a file of the state folder, named after the server's port, and holds a lock
on the file for as long as it runs.
"""

import os
import sys
from contextlib import suppress
from typing import Any, Literal

if sys.platform != "win32":
    import fcntl

HOSTS = ("127.0.0.1", "localhost")
FOLDER = "embedded"
USERS = {"redis": "default", "mqtt": "watchdog"}

Scheme = Literal["redis", "mqtt"]


def _state_folder() -> str:
    """The folder that the daemon gets from platformdirs."""
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    given = os.environ.get("XDG_STATE_HOME", "").strip()
    home = given if os.path.isabs(given) else os.path.expanduser(usual)
    return os.path.join(home, "session-watchdog")


def password_file(scheme: Scheme, port: int) -> str:
    return f"{scheme}-{port}.password"


def embedded_login(scheme: Scheme, host: str, port: int) -> tuple[str, str] | None:
    """The user and password, if this user runs a private server there now."""
    if host.lower() not in HOSTS or sys.platform == "win32":
        return None
    with (
        suppress(OSError),
        open(os.path.join(_state_folder(), FOLDER, password_file(scheme, port)), "rb") as file,
    ):
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return USERS[scheme], file.read(256).strip().decode(errors="replace")
    # A file without a lock was left by a daemon that was killed. Another server may have its port.
    return None


class EmbeddedLogin:
    """A credential provider for redis-py.

    It looks at each connection, since the daemon may start, or start again, after its clients.
    """

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port

    def get_credentials(self) -> Any:
        """With none, redis-py sends no AUTH."""
        return embedded_login("redis", self._host, self._port) or ()

    async def get_credentials_async(self) -> Any:
        return self.get_credentials()
