"""Tells a program that was renamed from another program, by the files that open its sessions."""

import enum
import hashlib
import json
import os
from contextlib import suppress

SOURCES_MAX = 8


class Match(enum.IntEnum):
    """How surely a stored session is this program's."""

    UNRELATED = 0
    UNRECORDED = 1
    FILES_GONE = 2
    SAME_FILE = 3


class Sources:
    """A program's files that have used the store. A record lists a session's, as path and hash."""

    def __init__(self) -> None:
        self._hashes: dict[str, str] = {}

    def add(self, file: str) -> list[str]:
        """Reads it only once: the code that runs does not change when the file does."""
        path = os.path.abspath(file) if _is_path(file) else file
        if path not in self._hashes:
            self._hashes[path] = _hash(path)
        return [path, self._hashes[path]]

    def recorded(self, record: str | None, file: str) -> str:
        """The record, with this file as its latest."""
        own = self.add(file)
        earlier = [each for each in json.loads(record or "[]") if each != own]
        return json.dumps([*earlier, own][-SOURCES_MAX:])

    def match(self, record: str | None) -> Match:
        if record is None:
            return Match.UNRECORDED
        own = self._hashes.copy()
        paths, hashes = zip(*json.loads(record), strict=True)
        has_same_content = any(each and each in hashes for each in own.values())
        if has_same_content or set(map(_resolved, own)) & set(map(_resolved, paths)):
            return Match.SAME_FILE
        return Match.FILES_GONE if all(map(_is_gone, paths)) else Match.UNRELATED


def _is_path(file: str) -> bool:
    """Code from `python -c` or a prompt has a name such as `<string>`."""
    return not file.startswith("<")


def _resolved(path: str) -> str:
    return os.path.realpath(path) if _is_path(path) else path


def _hash(path: str) -> str:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _is_gone(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        # Another user's file may be there, though this one may not look.
        return _is_path(path) and isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
