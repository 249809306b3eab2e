"""The state file, locked against other processes and replaced atomically."""

import fcntl
import os
from pathlib import Path
from typing import Self

from agents_sdk.wire.judging.records import BadRecord
from session_watchdog.notify.state import State

_BYTES_MAX = 64 << 20


class StateError(Exception):
    pass


class StateFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __enter__(self) -> Self:
        path = self.path
        if os.path.exists(path) and not os.path.isfile(path):
            raise StateError(f"{path} is not a regular file. Give --state the name of one.")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise self._unusable(error) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise StateError(
                f"Another `notify` is using {path}. Give that one all the URLs,"
                " or give this one a file of its own with --state."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def load(self, namespace: str) -> State:
        try:
            with self.path.open("rb") as file:
                raw = file.read(_BYTES_MAX)
            state = State.decode(raw) if raw else State(namespace)
        except FileNotFoundError:
            return State(namespace)
        except OSError as error:
            raise self._unusable(error) from None
        except BadRecord as error:
            raise StateError(
                f"{self.path} cannot be read as the state of `notify`: {error}. It was left as it"
                " is. Move it away to start from now, or name another file with --state."
            ) from None
        if state.namespace != namespace:
            raise StateError(
                f"{self.path} is the state of namespace {state.namespace!r}, not of {namespace!r}."
                " Name another file with --state."
            )
        return state

    def save(self, content: bytes) -> None:
        """Blocks until it is on the disk. Under the lock, one temporary name is enough."""
        temporary = f"{self.path}.new"
        try:
            with open(temporary, "wb", opener=_for_owner_only) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, self.path)
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> StateError:
        return StateError(
            f"{self.path} cannot be used ({error.strerror}), so `notify` could not resume where"
            " it stops. Mend that, or name another file with --state."
        )


def _for_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
