"""Where checkpoints are kept: a URL, checked without any I/O, and safe to show."""

import os
import re
import sys
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote

from agents_sdk._snapshot.masking import MASK
from agents_sdk.wire import CHECKPOINTS_URL_VARIABLE

_FORMS = "sqlite:///relative.db, sqlite:////absolute.db or postgresql://user:password@host/db"
_POSTGRES = re.compile(
    r"postgres(?:ql)?://(?:[^:@/]*(?::(?P<password>[^@/]*))?@)?(?P<place>[^@?]*)(?:\?[^@]*)?"
)


@dataclass(frozen=True)
class Location:
    shown: str
    """Has no password."""
    path: str | None = None
    """The SQLite file, or None for PostgreSQL."""
    url: str = field(default="", repr=False)
    passwords: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, url: str | None) -> Self:
        """No error repeats the URL: in a malformed one, the password could be anywhere."""
        if url is None and not (url := os.environ.get(CHECKPOINTS_URL_VARIABLE)):
            path = os.path.join(_state_folder(), "session-watchdog", "checkpoints.db")
            return cls(path, path)
        if not isinstance(url, str):
            raise TypeError(f"checkpoints is a {type(url).__name__}, not a URL. Give {_FORMS}.")
        if url.startswith("sqlite:///"):
            path = url.removeprefix("sqlite:///")
            if path in ("", ":memory:") or "\0" in path:
                raise ValueError(f"The checkpoints URL names no file. Give {_FORMS}.")
            # Resolved now, so that a later `chdir` does not lead to an empty store.
            path = os.path.abspath(os.path.expanduser(path))
            return cls(path, path)
        if not (parts := _POSTGRES.fullmatch(url)):
            raise ValueError(
                f"The checkpoints URL is not understood. Give {_FORMS},"
                " and percent-encode any @ or / in the password."
            )
        given = [parts["password"], *re.findall(r"[?&](?:ssl)?password=([^&]*)", url)]
        passwords = tuple(form for each in given if each for form in (each, unquote(each)))
        return cls(f"postgresql://{parts['place']}", None, url, passwords)

    def scrubbed(self, message: str) -> str:
        for password in self.passwords:
            message = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", MASK, message)
        return " ".join(message.split())


def _state_folder() -> str:
    """The folder that the daemon gets from platformdirs."""
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    return os.path.abspath(
        os.environ.get("XDG_STATE_HOME", "").strip() or os.path.expanduser(usual)
    )
